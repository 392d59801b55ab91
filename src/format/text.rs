//! Reading and writing the lines and numbers that the text formats are made of.

use super::Malformed;

/// The lines that are not empty.
pub(super) fn lines_of(text: &[u8]) -> Result<impl Iterator<Item = &str>, Malformed> {
    let text = str::from_utf8(text).map_err(Malformed::new)?;
    Ok(text.lines().filter(|line| !line.is_empty()))
}

/// Parses each line that is not empty. `parse` returns `None` for a malformed one.
pub(super) fn parse_lines<T>(text: &[u8], parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, Malformed> {
    let mut items = Vec::new();
    for line in lines_of(text)? {
        let item = parse(line).ok_or_else(|| Malformed::line(line.as_bytes()))?;
        items.push(item);
    }
    Ok(items)
}

/// Appends a space and a decimal number.
pub(super) fn push_field(text: &mut Vec<u8>, number: impl itoa::Integer) {
    text.push(b' ');
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends exactly `N` digits. `radix` is at most ten.
pub(super) fn push_digits<const N: usize>(text: &mut Vec<u8>, mut number: u32, radix: u32) {
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % radix) as u8;
        number /= radix;
    }
    text.extend_from_slice(&digits);
}
