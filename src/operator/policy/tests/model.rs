//! The rules of policy windows, one row at a time.

use std::collections::BTreeMap;

/// Deltas are over `v`, times are in seconds, and a marker is a row whose `v` is a multiple of 7.
#[derive(Clone, Copy, Debug)]
pub enum Policy {
    Count(usize),
    Delta(i64),
    Time(f64),
    Marker,
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Age(i64),
    Partitions(usize),
    Tuples(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub size: Policy,
    pub every: Option<Policy>,
    pub partial: bool,
    pub limit: Option<Limit>,
    pub emit_evicted: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub k: Option<i64>,
    pub v: i64,
    pub second: i64,
}

impl Spec {
    pub fn new(size: Policy, every: Option<Policy>, partial: bool) -> Self {
        Self { size, every, partial, limit: None, emit_evicted: false }
    }

    pub fn sql(&self, input: &str) -> String {
        let policy = |policy| match policy {
            Policy::Count(rows) => format!("ROW_COUNT({rows})"),
            Policy::Delta(amount) => format!("DELTA(v, {amount})"),
            Policy::Time(seconds) => format!("INTERVAL '{seconds}' SECOND"),
            Policy::Marker => "PUNCTUATION(MOD(v, 7) = 0)".into(),
        };
        let mut arguments = vec![format!("size => {}, partial => {}", policy(self.size), self.partial)];
        arguments.extend(self.every.map(|every| format!("every => {}", policy(every))));
        arguments.extend(self.limit.map(|limit| match limit {
            Limit::Age(seconds) => format!("partition_age => INTERVAL '{seconds}' SECOND"),
            Limit::Partitions(most) => format!("partition_count => {most}"),
            Limit::Tuples(most) => format!("tuple_count => {most}"),
        }));
        arguments.extend(self.emit_evicted.then(|| "emit_evicted => TRUE".into()));
        let function = if self.every.is_some() { "SLIDE_BY" } else { "TUMBLE_BY" };
        format!("TABLE({function}({input} PARTITION BY k, {}))", arguments.join(", "))
    }
}

struct Partition {
    k: Option<i64>,
    rows: Vec<Event>,
    inserts: usize,
    base: i64,
    has_evicted: bool,
    touched: i64,
}

pub struct Model {
    spec: Spec,
    /// By the number of their last insert, so the one that was least recently inserted into is first.
    partitions: BTreeMap<usize, Partition>,
    /// For each key, the number of its last insert.
    last_inserts: foldhash::HashMap<Option<i64>, usize>,
    inserts: usize,
    /// The rows in all partitions.
    held_rows: usize,
    /// For each key, the values of each firing.
    pub firings: BTreeMap<Option<i64>, Vec<Vec<i64>>>,
    pub evicted_rows: u64,
}

impl Model {
    /// The clock goes from 0 to `last`, and then the input ends.
    pub fn run(spec: Spec, events: &[Event], last: i64) -> Self {
        let mut model = Self {
            spec,
            partitions: BTreeMap::new(),
            last_inserts: Default::default(),
            inserts: 0,
            held_rows: 0,
            firings: BTreeMap::new(),
            evicted_rows: 0,
        };
        for second in 0..=last {
            model.tick(second);
            events.iter().filter(|event| event.second == second).for_each(|event| model.insert(*event));
        }
        if spec.every.is_none() && spec.partial {
            model.fire_all();
        }
        model
    }

    fn tick(&mut self, now: i64) {
        if let (Policy::Time(age), Some(_)) = (self.spec.size, self.spec.every) {
            for own in self.partitions.values_mut() {
                own.rows.retain(|row| (now - row.second) as f64 <= age);
            }
            self.held_rows = self.partitions.values().map(|own| own.rows.len()).sum();
        }
        while matches!((self.spec.limit, self.partitions.values().next()), (Some(Limit::Age(age)), Some(own)) if now - own.touched >= age)
        {
            self.evict();
        }
        if matches!(self.spec.every.unwrap_or(self.spec.size), Policy::Time(period) if now as f64 % period == 0.0)
        {
            self.fire_all();
        }
    }

    fn insert(&mut self, event: Event) {
        let (Spec { size, every, limit, .. }, Event { k, v, second }) = (self.spec, event);
        if matches!(size, Policy::Marker) && v % 7 == 0 {
            return self.fire_all();
        }
        if let (Policy::Delta(gap), Some(at)) = (every.unwrap_or(size), self.find(k))
            && v - self.partitions[&at].base > gap
        {
            self.partitions.get_mut(&at).unwrap().base = v;
            self.fire(at);
        }
        let new = Partition { k, rows: Vec::new(), inserts: 0, base: v, has_evicted: false, touched: 0 };
        let mut own = self.find(k).map_or(new, |at| self.remove(at));
        let before = own.rows.len();
        match (size, every) {
            (Policy::Count(most), Some(_)) if before == most => drop(own.rows.remove(0)),
            (Policy::Delta(gap), Some(_)) => own.rows.retain(|old| v - old.v <= gap),
            _ => {}
        }
        own.has_evicted |= own.rows.len() < before;
        own.rows.push(event);
        (own.inserts, own.touched) = (own.inserts + 1, second);
        self.inserts += 1;
        self.held_rows += own.rows.len();
        self.last_inserts.insert(k, self.inserts);
        self.partitions.insert(self.inserts, own);
        while match limit {
            Some(Limit::Partitions(most)) => self.partitions.len() > most,
            Some(Limit::Tuples(most)) => self.held_rows > most,
            _ => false,
        } {
            self.evict();
        }
        if let (Policy::Count(rows), Some(at)) = (every.unwrap_or(size), self.find(k))
            && self.partitions[&at].inserts.is_multiple_of(rows)
        {
            self.fire(at);
        }
    }

    fn find(&self, k: Option<i64>) -> Option<usize> {
        self.last_inserts.get(&k).copied()
    }

    fn remove(&mut self, at: usize) -> Partition {
        let own = self.partitions.remove(&at).unwrap();
        self.last_inserts.remove(&own.k);
        self.held_rows -= own.rows.len();
        own
    }

    fn evict(&mut self) {
        let oldest = *self.partitions.keys().next().unwrap();
        if self.spec.emit_evicted {
            self.fire(oldest);
        } else {
            self.evicted_rows += self.remove(oldest).rows.len() as u64;
        }
    }

    fn fire_all(&mut self) {
        let all: Vec<usize> = self.partitions.keys().copied().collect();
        for at in all {
            self.fire(at);
        }
    }

    fn fire(&mut self, at: usize) {
        let own = &self.partitions[&at];
        let is_full = match (self.spec.size, self.spec.every) {
            (Policy::Count(rows), Some(_)) => own.inserts >= rows,
            (Policy::Delta(_), Some(_)) => own.has_evicted,
            _ => true,
        };
        if !own.rows.is_empty() && (is_full || self.spec.partial) {
            self.firings.entry(own.k).or_default().push(own.rows.iter().map(|row| row.v).collect());
        }
        if self.spec.every.is_none() {
            self.remove(at);
        }
    }
}
