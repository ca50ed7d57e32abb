//! A model of policy windows for tests, which takes one row at a time and keeps each window as a vector.

use std::collections::BTreeMap;

/// The argument `size` or `every`.
#[derive(Clone, Copy, Debug)]
pub enum ModelPolicy {
    Count(usize),
    /// A delta over the column `v`.
    Delta(i64),
    /// In seconds.
    Time(f64),
    /// A row whose `v` is a multiple of 7 is a punctuation.
    Punctuation,
}

/// The argument `partition_age` in seconds, `partition_count` or `tuple_count`.
#[derive(Clone, Copy, Debug)]
pub enum ModelLimit {
    Age(i64),
    Partitions(usize),
    Tuples(usize),
}

/// The arguments of `TUMBLE_BY` or `SLIDE_BY`, under their SQL names.
#[derive(Clone, Copy, Debug)]
pub struct ModelSpec {
    pub size: ModelPolicy,
    /// `None` for a tumbling window.
    pub every: Option<ModelPolicy>,
    pub partial: bool,
    pub limit: Option<ModelLimit>,
    pub emit_evicted: bool,
}

/// A row of the columns `k` and `v`, and the second in which it arrives.
#[derive(Clone, Copy, Debug)]
pub struct PolicyEvent {
    pub key: Option<i64>,
    pub value: i64,
    pub second: i64,
}

impl ModelPolicy {
    fn sql(self) -> String {
        match self {
            Self::Count(rows) => format!("ROW_COUNT({rows})"),
            Self::Delta(threshold) => format!("DELTA(v, {threshold})"),
            Self::Time(seconds) => format!("INTERVAL '{seconds}' SECOND"),
            Self::Punctuation => "PUNCTUATION(MOD(v, 7) = 0)".into(),
        }
    }
}

impl ModelSpec {
    pub fn new(size: ModelPolicy, every: Option<ModelPolicy>, partial: bool) -> Self {
        Self { size, every, partial, limit: None, emit_evicted: false }
    }

    /// The call of the table function over `input`.
    pub fn sql(&self, input: &str) -> String {
        let mut arguments = vec![format!("size => {}, partial => {}", self.size.sql(), self.partial)];
        if let Some(every) = self.every {
            arguments.push(format!("every => {}", every.sql()));
        }
        if let Some(limit) = self.limit {
            arguments.push(match limit {
                ModelLimit::Age(seconds) => format!("partition_age => INTERVAL '{seconds}' SECOND"),
                ModelLimit::Partitions(max_keys) => format!("partition_count => {max_keys}"),
                ModelLimit::Tuples(max_rows) => format!("tuple_count => {max_rows}"),
            });
        }
        if self.emit_evicted {
            arguments.push("emit_evicted => TRUE".into());
        }
        let function = if self.is_sliding() { "SLIDE_BY" } else { "TUMBLE_BY" };
        format!("TABLE({function}({input} PARTITION BY k, {}))", arguments.join(", "))
    }

    fn is_sliding(&self) -> bool {
        self.every.is_some()
    }

    /// The policy that fires a window: the trigger of a sliding one, or the size of a tumbling one.
    fn firing_policy(&self) -> ModelPolicy {
        self.every.unwrap_or(self.size)
    }
}

/// The open window of one key.
struct KeyWindow {
    key: Option<i64>,
    rows: Vec<PolicyEvent>,
    /// The number of rows since the window opened.
    insert_count: usize,
    /// The value that a firing delta compares new rows with.
    delta_base: i64,
    has_evicted: bool,
    last_insert_second: i64,
}

/// Runs the policies, and collects the firings.
pub struct PolicyModel {
    spec: ModelSpec,
    /// By *stamp*, the sequence number of a window's last insert, so the least recently used window is first.
    windows: BTreeMap<usize, KeyWindow>,
    stamps_by_key: foldhash::HashMap<Option<i64>, usize>,
    last_stamp: usize,
    /// The number of rows in all windows.
    live_rows: usize,
    /// For each key, the values of each firing.
    pub firings: BTreeMap<Option<i64>, Vec<Vec<i64>>>,
    pub evicted_rows: u64,
}

impl PolicyModel {
    /// The clock goes from 0 to `last_second`, and then the input ends.
    pub fn run(spec: ModelSpec, events: &[PolicyEvent], last_second: i64) -> Self {
        let mut model = Self {
            spec,
            windows: BTreeMap::new(),
            stamps_by_key: Default::default(),
            last_stamp: 0,
            live_rows: 0,
            firings: BTreeMap::new(),
            evicted_rows: 0,
        };
        for second in 0..=last_second {
            model.advance_clock(second);
            for event in events.iter().filter(|event| event.second == second) {
                model.insert(*event);
            }
        }
        if !spec.is_sliding() && spec.partial {
            model.fire_all();
        }
        model
    }

    fn advance_clock(&mut self, now: i64) {
        if let ModelPolicy::Time(max_age) = self.spec.size
            && self.spec.is_sliding()
        {
            for window in self.windows.values_mut() {
                window.rows.retain(|row| (now - row.second) as f64 <= max_age);
            }
            self.live_rows = self.windows.values().map(|window| window.rows.len()).sum();
        }
        while let Some(ModelLimit::Age(max_age)) = self.spec.limit
            && let Some(oldest) = self.windows.values().next()
            && now - oldest.last_insert_second >= max_age
        {
            self.evict_oldest();
        }
        if let ModelPolicy::Time(period) = self.spec.firing_policy()
            && now as f64 % period == 0.0
        {
            self.fire_all();
        }
    }

    fn insert(&mut self, event: PolicyEvent) {
        if matches!(self.spec.size, ModelPolicy::Punctuation) && event.value % 7 == 0 {
            self.fire_all();
            return;
        }
        if let ModelPolicy::Delta(threshold) = self.spec.firing_policy()
            && let Some(stamp) = self.stamp_of(event.key)
            && event.value - self.windows[&stamp].delta_base > threshold
        {
            self.windows.get_mut(&stamp).unwrap().delta_base = event.value;
            self.fire(stamp);
        }
        self.add_to_window(event);
        while self.exceeds_limit() {
            self.evict_oldest();
        }
        if let ModelPolicy::Count(rows) = self.spec.firing_policy()
            && let Some(stamp) = self.stamp_of(event.key)
            && self.windows[&stamp].insert_count.is_multiple_of(rows)
        {
            self.fire(stamp);
        }
    }

    /// Adds `event` to its key's window, after evicting the rows that it pushes out of a sliding one.
    fn add_to_window(&mut self, event: PolicyEvent) {
        let mut window = match self.stamp_of(event.key) {
            Some(stamp) => self.remove(stamp),
            None => KeyWindow {
                key: event.key,
                rows: Vec::new(),
                insert_count: 0,
                delta_base: event.value,
                has_evicted: false,
                last_insert_second: 0,
            },
        };
        let len_before = window.rows.len();
        if self.spec.is_sliding() {
            match self.spec.size {
                ModelPolicy::Count(size) if len_before == size => {
                    window.rows.remove(0);
                }
                ModelPolicy::Delta(threshold) => {
                    window.rows.retain(|old| event.value - old.value <= threshold)
                }
                _ => {}
            }
        }
        window.has_evicted |= window.rows.len() < len_before;
        window.rows.push(event);
        window.insert_count += 1;
        window.last_insert_second = event.second;

        self.last_stamp += 1;
        self.live_rows += window.rows.len();
        self.stamps_by_key.insert(event.key, self.last_stamp);
        self.windows.insert(self.last_stamp, window);
    }

    fn exceeds_limit(&self) -> bool {
        match self.spec.limit {
            Some(ModelLimit::Partitions(max_keys)) => self.windows.len() > max_keys,
            Some(ModelLimit::Tuples(max_rows)) => self.live_rows > max_rows,
            Some(ModelLimit::Age(_)) | None => false,
        }
    }

    fn stamp_of(&self, key: Option<i64>) -> Option<usize> {
        self.stamps_by_key.get(&key).copied()
    }

    fn remove(&mut self, stamp: usize) -> KeyWindow {
        let window = self.windows.remove(&stamp).unwrap();
        self.stamps_by_key.remove(&window.key);
        self.live_rows -= window.rows.len();
        window
    }

    fn evict_oldest(&mut self) {
        let oldest = *self.windows.keys().next().unwrap();
        if self.spec.emit_evicted {
            self.fire(oldest);
        } else {
            self.evicted_rows += self.remove(oldest).rows.len() as u64;
        }
    }

    fn fire_all(&mut self) {
        let stamps: Vec<usize> = self.windows.keys().copied().collect();
        for stamp in stamps {
            self.fire(stamp);
        }
    }

    /// Records a firing if the window may fire, and closes a tumbling window.
    fn fire(&mut self, stamp: usize) {
        let window = &self.windows[&stamp];
        let is_full = match self.spec.size {
            ModelPolicy::Count(size) if self.spec.is_sliding() => window.insert_count >= size,
            ModelPolicy::Delta(_) if self.spec.is_sliding() => window.has_evicted,
            _ => true,
        };
        if !window.rows.is_empty() && (is_full || self.spec.partial) {
            let values = window.rows.iter().map(|row| row.value).collect();
            self.firings.entry(window.key).or_default().push(values);
        }
        if !self.spec.is_sliding() {
            self.remove(stamp);
        }
    }
}
