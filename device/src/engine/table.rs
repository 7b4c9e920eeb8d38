//! A lane's QPs and XRC SRQs, by number.

use std::collections::VecDeque;

use crate::agent::BLOCK_SHIFT;

const BLOCK_LEN: usize = 1 << BLOCK_SHIFT;

#[inline]
pub fn block_of(number: u32) -> u16 {
    (number >> BLOCK_SHIFT) as u16
}

pub struct Table<T> {
    blocks: Vec<(u16, Box<[Option<T>]>)>,
    /// The number that has been free for longest comes first, so that stale packets find nobody.
    free: VecDeque<u32>,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Self { blocks: Vec::new(), free: VecDeque::new() }
    }

    /// Whether numbers would soon be used again.
    pub fn wants_block(&self) -> bool {
        self.free.len() < BLOCK_LEN / 8
    }

    pub fn add_block(&mut self, block: u16) {
        self.blocks.push((block, std::iter::repeat_with(|| None).take(BLOCK_LEN).collect()));
        let first = u32::from(block) << BLOCK_SHIFT;
        (first..first + BLOCK_LEN as u32).rev().for_each(|number| self.free.push_front(number));
    }

    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Option<u32> {
        let number = self.free.pop_front()?;
        *self.place(number)? = Some(make(number));
        Some(number)
    }

    pub fn remove(&mut self, number: u32) -> Option<T> {
        let entry = self.place(number)?.take()?;
        self.free.push_back(number);
        Some(entry)
    }

    #[inline(always)]
    pub fn get(&mut self, number: u32) -> Option<&mut T> {
        self.place(number)?.as_mut()
    }

    pub fn entries(&mut self) -> impl Iterator<Item = &mut T> {
        self.blocks.iter_mut().flat_map(|(_, entries)| entries.iter_mut().flatten())
    }

    #[inline(always)]
    fn place(&mut self, number: u32) -> Option<&mut Option<T>> {
        let (_, entries) = self.blocks.iter_mut().find(|(block, _)| *block == block_of(number))?;
        entries.get_mut(number as usize % BLOCK_LEN)
    }
}
