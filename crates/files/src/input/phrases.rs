//! Finding a hundred phrases in a text at once.
//!
//! An automaton takes a step for each byte, and the vector searches stop at 64 phrases. This looks
//! at four bytes every few bytes: so often that it cannot step over a phrase's anchor, the stretch
//! of it that is least like the other phrases.

use foldhash::HashMap;

const GRAM: usize = 4;
/// The table has this many bits of index, and still fits in the fastest cache.
const BITS: u32 = 14;
/// Suspects are gathered for this many places at a time, with no branch.
const BATCH: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hit {
    pub start: usize,
    /// The phrase's place in the list.
    pub phrase: usize,
}

/// Four bytes of a phrase, and where in it they are.
#[derive(Debug, Clone, Copy)]
struct Clue {
    gram: [u8; GRAM],
    offset: usize,
    phrase: usize,
}

pub(super) struct Phrases {
    list: Vec<&'static [u8]>,
    stride: usize,
    /// Each slot's place in `clues`, where the first list is empty.
    slots: Vec<u16>,
    clues: Vec<Vec<Clue>>,
}

fn slot(gram: [u8; GRAM]) -> usize {
    (u32::from_le_bytes(gram).wrapping_mul(0x9e37_79b1) >> (u32::BITS - BITS)) as usize
}

fn gram_at(bytes: &[u8], at: usize) -> [u8; GRAM] {
    bytes[at..at + GRAM].try_into().unwrap_or_default()
}

impl Phrases {
    /// No phrase may be shorter than four bytes, and the shortest sets the speed.
    pub fn new(phrases: impl Iterator<Item = &'static str>) -> Self {
        let phrases: Vec<&[u8]> = phrases.map(str::as_bytes).collect();
        let anchor = phrases
            .iter()
            .map(|phrase| phrase.len())
            .min()
            .unwrap_or(GRAM);
        let mut uses: HashMap<&[u8], usize> = HashMap::default();
        for gram in phrases.iter().flat_map(|phrase| phrase.windows(GRAM)) {
            *uses.entry(gram).or_default() += 1;
        }

        let stride = anchor - GRAM + 1;
        let mut slots = vec![0; 1 << BITS];
        let mut clues = vec![Vec::new()];
        for (phrase, bytes) in phrases.iter().enumerate() {
            // Within a word, four bytes are much commoner than across two.
            let commonness = |gram: &[u8]| {
                uses[gram]
                    * if gram[1..3].iter().all(u8::is_ascii_lowercase) {
                        3
                    } else {
                        1
                    }
            };
            let cost = |start: &usize| {
                bytes[*start..][..anchor]
                    .windows(GRAM)
                    .map(commonness)
                    .sum::<usize>()
            };
            let start = (0..=bytes.len() - anchor).min_by_key(cost).unwrap_or(0);
            for offset in start..start + stride {
                let gram = gram_at(bytes, offset);
                let list = &mut slots[slot(gram)];
                if *list == 0 {
                    *list = u16::try_from(clues.len()).expect("there are fewer slots than that");
                    clues.push(Vec::new());
                }
                clues[usize::from(*list)].push(Clue {
                    gram,
                    offset,
                    phrase,
                });
            }
        }

        Self {
            list: phrases,
            stride,
            slots,
            clues,
        }
    }

    /// Every occurrence, in the order of their ends.
    pub fn find(&self, bytes: &[u8]) -> Vec<Hit> {
        let mut hits = Vec::new();
        let mut suspects = [0; BATCH];
        let slots = &self.slots[..1 << BITS];
        let mut at = 0;
        let places = (bytes.len() + 1).saturating_sub(GRAM);
        while at < places {
            let end = places.min(at + BATCH * self.stride);
            let mut count = 0;
            while at < end {
                suspects[count % BATCH] = at;
                count += usize::from(slots[slot(gram_at(bytes, at))] != 0);
                at += self.stride;
            }
            for at in &suspects[..count] {
                self.confirm(bytes, *at, &mut hits);
            }
        }

        hits.sort_by_key(|hit| (hit.start + self.list[hit.phrase].len(), hit.start));
        hits
    }

    fn confirm(&self, bytes: &[u8], at: usize, hits: &mut Vec<Hit>) {
        let gram = gram_at(bytes, at);
        for &Clue { offset, phrase, .. } in self.clues[usize::from(self.slots[slot(gram)])]
            .iter()
            .filter(|clue| clue.gram == gram)
        {
            let start = at
                .checked_sub(offset)
                .filter(|start| bytes[*start..].starts_with(self.list[phrase]));
            hits.extend(start.map(|start| Hit { start, phrase }));
        }
    }
}

#[cfg(test)]
mod tests {
    use aho_corasick::AhoCorasick;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::input::key_phrases;

    fn piece() -> impl Strategy<Value = String> {
        let phrase = prop::sample::select(key_phrases().collect::<Vec<_>>());
        let part = (phrase, 0..2_usize, 0..2_usize)
            .prop_map(|(phrase, head, tail)| phrase[head..phrase.len() - tail].to_owned());
        prop_oneof![part, "[ a-z\n]{0,5}"]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_finds_what_an_automaton_finds(pieces in prop::collection::vec(piece(), 0..200)) {
            let text = pieces.concat();
            let automaton = AhoCorasick::new(key_phrases()).unwrap();
            let hits = automaton.find_overlapping_iter(&text).map(|found| Hit { start: found.start(), phrase: found.pattern().as_usize() });
            prop_assert_eq!(Phrases::new(key_phrases()).find(text.as_bytes()), hits.collect::<Vec<_>>());
        }
    }
}
