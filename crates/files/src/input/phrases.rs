//! Finding a hundred phrases in a text at once.

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::dfa::DFA;

/// Each step of the automaton waits for the load before it. Several walks side by side fill that time.
const LANES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hit {
    pub start: usize,
    /// The phrase's place in the list.
    pub phrase: usize,
}

pub(super) struct Phrases {
    automaton: DFA,
    start: StateID,
}

impl Phrases {
    /// No phrase may have a line break in it.
    pub fn new(phrases: impl Iterator<Item = &'static str>) -> Self {
        let automaton = DFA::builder().prefilter(false).build(phrases).expect("the phrases are constants, and tested");
        Self { start: automaton.start_state(Anchored::No).expect("it was built for unanchored searches"), automaton }
    }

    /// Every occurrence, in the order of their ends.
    pub fn find(&self, bytes: &[u8]) -> Vec<Hit> {
        let bound = |lane: usize| {
            let middle = bytes.len() / LANES * lane;
            if lane == 0 {
                0
            } else {
                memchr::memchr(b'\n', &bytes[middle..]).filter(|_| lane < LANES).map_or(bytes.len(), |end| middle + end)
            }
        };
        let bounds: [usize; LANES + 1] = std::array::from_fn(bound);
        let lanes: [&[u8]; LANES] = std::array::from_fn(|lane| &bytes[bounds[lane]..bounds[lane + 1]]);
        let (mut states, mut hits) = ([self.start; LANES], [const { Vec::new() }; LANES]);
        let mut step = |lane: usize, at: usize| {
            states[lane] = self.automaton.next_state(Anchored::No, states[lane], lanes[lane][at]);
            if self.automaton.is_special(states[lane]) {
                self.note(states[lane], bounds[lane] + at + 1, &mut hits[lane]);
            }
        };
        let shortest = lanes.iter().map(|lane| lane.len()).min().unwrap_or(0);
        for at in 0..shortest {
            (0..LANES).for_each(|lane| step(lane, at));
        }
        for (lane, bytes) in lanes.iter().enumerate() {
            (shortest..bytes.len()).for_each(|at| step(lane, at));
        }
        hits.concat()
    }

    #[cold]
    fn note(&self, state: StateID, end: usize, hits: &mut Vec<Hit>) {
        let count = if self.automaton.is_match(state) { self.automaton.match_len(state) } else { 0 };
        let phrases = (0..count).map(|index| self.automaton.match_pattern(state, index));
        hits.extend(
            phrases.map(|phrase| Hit { start: end - self.automaton.pattern_len(phrase), phrase: phrase.as_usize() }),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_phrase_is_lost_between_two_lanes() {
        let phrases = Phrases::new(["abc", "bc"].into_iter());
        for text in (0..40).flat_map(|count| ["xabc\n", "abc"].map(|line| line.repeat(count))) {
            let expected = text
                .match_indices("abc")
                .flat_map(|(start, _)| [Hit { start, phrase: 0 }, Hit { start: start + 1, phrase: 1 }]);
            assert_eq!(phrases.find(text.as_bytes()), expected.collect::<Vec<_>>());
        }
    }
}
