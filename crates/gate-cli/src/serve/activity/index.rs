//! Finds the few blocks of the log that may hold some terms, at 32 bytes a record.
//!
//! Each block has a Bloom filter. A segment holds 64 blocks' filters side by side, a word for each bit, so that one
//! read tests them all.

use std::collections::BTreeMap;

use super::entry::{Entry, Query};

pub const BLOCK: i64 = 16;
pub const MAX_RECORDS: i64 = 5_000_000;
const SEGMENT: i64 = 64 * BLOCK;
const FILTER_BITS: usize = 4_096;
const PROBES: u32 = 5;

#[derive(Default)]
pub struct Index(BTreeMap<i64, Segment>);

struct Segment {
    /// The blocks that hold anything.
    used: u64,
    filters: Box<[u64]>,
}

impl Index {
    pub fn add(&mut self, entry: &Entry) {
        let new = || Segment { used: 0, filters: vec![0; FILTER_BITS].into() };
        let (segment, block) =
            (self.0.entry(entry.seq / SEGMENT).or_insert_with(new), 1 << (entry.seq % SEGMENT / BLOCK));
        segment.used |= block;
        entry.terms(|term| {
            bits(term).for_each(|bit| segment.filters.get_mut(bit).into_iter().for_each(|word| *word |= block))
        });
        if self.0.len() as i64 > MAX_RECORDS / SEGMENT + 1 {
            self.0.pop_first();
        }
    }

    /// The first record of the newest block that begins before `seq`, and may hold a match.
    pub fn block_before(&self, seq: i64, query: &Query) -> Option<i64> {
        let last = Some(seq.checked_sub(1)?).filter(|last| *last >= 0)?;
        self.0.range(..=last / SEGMENT).rev().find_map(|(number, segment)| {
            let in_range = if *number == last / SEGMENT { u64::MAX >> (63 - last % SEGMENT / BLOCK) } else { u64::MAX };
            let narrow =
                |blocks, group: &Vec<u64>| group.iter().fold(0, |any, term| any | segment.having(*term, blocks));
            let blocks = query.0.iter().fold(segment.used & in_range, narrow);
            Some(number * SEGMENT + i64::from(blocks.checked_ilog2()?) * BLOCK)
        })
    }
}

impl Segment {
    fn having(&self, term: u64, blocks: u64) -> u64 {
        let narrow = |blocks: u64, bit| (blocks != 0).then(|| blocks & self.filters.get(bit).unwrap_or(&0));
        bits(term).try_fold(blocks, narrow).unwrap_or(0)
    }
}

fn bits(term: u64) -> impl Iterator<Item = usize> {
    (0..PROBES).map(move |probe| (term >> (probe * FILTER_BITS.ilog2())) as usize % FILTER_BITS)
}
