//! Key ids in order of least recent use, as a doubly linked list in an array. Every change takes constant time.

/// Ends the list.
const NONE: u32 = u32::MAX;

/// The neighbours of one key in the list.
#[derive(Clone, Copy)]
struct LruNode {
    older: u32,
    newer: u32,
    /// When the key was last used. It is never less than an older key's, so the order can be rebuilt from stamps.
    stamp: i64,
}

/// A list of key ids from the least to the most recently used.
pub(super) struct LruList {
    /// By key id. The node of a key that is not in the list is meaningless.
    nodes: Vec<LruNode>,
    oldest: u32,
    newest: u32,
}

impl LruList {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), oldest: NONE, newest: NONE }
    }

    pub fn memory_bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<LruNode>()
    }

    /// Adds a key that is not in the list, as the newest.
    #[inline]
    pub fn push(&mut self, key: usize, stamp: i64) {
        let node = LruNode { older: self.newest, newer: NONE, stamp };
        if key >= self.nodes.len() {
            self.nodes.resize(key + 1, node);
        }
        self.nodes[key] = node;
        match self.newest {
            NONE => self.oldest = key as u32,
            newest => self.nodes[newest as usize].newer = key as u32,
        }
        self.newest = key as u32;
    }

    /// Removes a key that is in the list.
    #[inline]
    pub fn remove(&mut self, key: usize) {
        let LruNode { older, newer, .. } = self.nodes[key];
        match older {
            NONE => self.oldest = newer,
            older => self.nodes[older as usize].newer = newer,
        }
        match newer {
            NONE => self.newest = older,
            newer => self.nodes[newer as usize].older = older,
        }
    }

    pub fn oldest(&self) -> Option<usize> {
        key_at(self.oldest)
    }

    /// The next newer key after one that is in the list.
    pub fn newer_than(&self, key: usize) -> Option<usize> {
        key_at(self.nodes[key].newer)
    }

    /// The stamp with which a key was last pushed.
    pub fn stamp(&self, key: usize) -> i64 {
        self.nodes.get(key).map_or(0, |node| node.stamp)
    }

    /// The same list after each key has got the id `new_ids[key]`. Keys without a new id are left out.
    pub fn renumbered(&self, new_ids: &[Option<u32>]) -> Self {
        let mut renumbered = Self::new();
        for key in std::iter::successors(self.oldest(), |key| self.newer_than(*key)) {
            if let Some(new_id) = new_ids[key] {
                renumbered.push(new_id as usize, self.stamp(key));
            }
        }
        renumbered
    }
}

fn key_at(link: u32) -> Option<usize> {
    if link == NONE { None } else { Some(link as usize) }
}
