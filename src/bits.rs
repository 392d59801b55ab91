//! A set of small numbers, at one bit each.

#[derive(Default)]
pub struct Bits(Vec<u64>);

impl Bits {
    pub fn contains(&self, number: u32) -> bool {
        self.0.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    /// Says whether the number is new.
    pub fn insert(&mut self, number: u32) -> bool {
        let (is_new, word) = (!self.contains(number), number as usize / 64);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (number % 64);
        is_new
    }
}
