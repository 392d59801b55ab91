//! A set of small numbers, at one bit each.

#[derive(Default)]
pub(crate) struct BitSet {
    words: Vec<u64>,
}

impl BitSet {
    pub(crate) fn contains(&self, number: u32) -> bool {
        self.words.get(word_index(number)).is_some_and(|word| word & mask(number) != 0)
    }

    /// Returns whether the number is new.
    pub(crate) fn insert(&mut self, number: u32) -> bool {
        let is_new = !self.contains(number);
        let index = word_index(number);
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        self.words[index] |= mask(number);
        is_new
    }
}

fn word_index(number: u32) -> usize {
    (number / u64::BITS) as usize
}

fn mask(number: u32) -> u64 {
    1 << (number % u64::BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_the_edges_of_words_are_kept_apart() {
        let mut set = BitSet::default();
        for number in [128, 0, 63] {
            assert!(set.insert(number));
            assert!(!set.insert(number));
        }
        let members: Vec<u32> = (0..1000).filter(|number| set.contains(*number)).collect();
        assert_eq!(members, [0, 63, 128]);
    }
}
