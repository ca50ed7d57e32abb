//! Infers the header and the columns of CSV files for a table that declares none.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::Settings;
use super::conventions::SampledRows;
use super::dialect::Record;
use super::opening::{HEADER_RECORDS, Opening, Reading, scan, unnamed};
use crate::format::loose_name;
use crate::format::read::FileDecoder;
use crate::format::read::blocks::Sample;
use crate::format::read::column::Spelling;
use crate::format::read::guess::InferredType;
use crate::format::read::number::Separator;
use crate::options::Options;

/// The columns of the files that have been sampled.
#[derive(Default)]
pub struct Columns {
    guesses: IndexMap<String, InferredType>,
    /// The fewest columns in a file.
    fewest: Option<usize>,
    /// The first file had no header.
    headless: bool,
}

impl Columns {
    pub fn add(&mut self, format: &FileDecoder, settings: &Settings, sample: &Sample) {
        let lenient = Spelling { separator: Separator::Either, ..settings.spelling(&format.spelling) };
        let openings = Opening::candidates(settings, sample);
        let Some(grid) = best_grid(&openings, &lenient) else { return };
        let opening = grid.opening;
        let header = grid.header(settings);
        let names = match header {
            Some(header) => opening.names(header),
            None if self.fewest.is_some() && !self.headless => self.guesses.keys().cloned().collect(),
            None => (0..opening.usual_width().fields).map(unnamed).collect(),
        };
        self.headless |= header.is_none() && self.fewest.is_none();
        self.fewest = Some(self.fewest.unwrap_or(usize::MAX).min(names.len()));
        let start = header.map_or(opening.start, |header| header.end);
        let rows = SampledRows { settings, dialect: opening.dialect, sample, start };
        let guesses = guess_types(&rows, &rows.spell_unknown(&format.spelling, names.len()));
        let earlier: HashMap<String, String> =
            self.guesses.keys().map(|name| (loose_name(name).collect(), name.clone())).collect();
        for (name, guess) in names.into_iter().zip(guesses) {
            let key: String = loose_name(&name).collect();
            let alike = earlier.get(&key).filter(|_| !self.guesses.contains_key(&name));
            let known = self.guesses.entry(alike.cloned().unwrap_or(name)).or_default();
            *known = known.merge(guess);
        }
    }

    pub fn finish(self, zone: &Arc<str>, options: &mut Options) -> Fields {
        if self.fewest.is_some_and(|fewest| fewest < self.guesses.len())
            && options.get("csv.fail-on-missing-columns").is_none()
        {
            options.set("csv.fail-on-missing-columns", "false");
            if !self.headless {
                options.set("csv.header", "true");
            }
        }
        self.guesses.into_iter().map(|(name, guess)| Field::new(name, guess.data_type(zone), true)).collect()
    }
}

fn guess_types(rows: &SampledRows, spellings: &[Spelling]) -> Vec<InferredType> {
    let mut guesses = vec![InferredType::Unknown; spellings.len()];
    scan(rows.dialect, rows.sample, rows.start, |record| {
        let is_short = record.fields.len() < spellings.len() && !rows.settings.allows_fewer;
        if record.flaw.is_some() || is_short {
            return true;
        }
        for ((field, guess), spelling) in record.fields.iter().zip(&mut guesses).zip(spellings) {
            let text = &rows.sample.text[field.start..field.end];
            if *guess != InferredType::Text && !rows.settings.is_null(text, field.quoted) {
                *guess = guess.merge(InferredType::of(text, spelling));
            }
        }
        true
    });
    guesses
}

/// The grid of the delimiter with the best evidence. There is none for a file without records.
fn best_grid<'a>(openings: &'a [Opening<'a>], spelling: &Spelling) -> Option<Grid<'a>> {
    let read = |_: usize, text: &str| match Cell::of(text, spelling) {
        Cell::Typed => Reading::Typed,
        _ => Reading::Text,
    };
    let grids = openings.iter().filter(|opening| !opening.records.is_empty());
    // A first line without the delimiter heads a single column, whose values hold that character.
    let may_be_right = |grid: &Grid| {
        openings.len() == 1 || grid.opening.is_comma() || grid.cells[grid.count_titles()].len() > 1
    };
    grids
        .map(|opening| Grid::new(opening, spelling))
        .filter(may_be_right)
        .max_by_key(|grid| grid.opening.evidence(true, read))
}

/// What a field looks like while its column's type is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell {
    Empty,
    /// Such as `NA`.
    NullWord,
    /// A number, a boolean, a date or a time.
    Typed,
    Text,
}

impl Cell {
    fn of(text: &str, spelling: &Spelling) -> Self {
        match InferredType::of(text.as_bytes(), spelling) {
            InferredType::Unknown if text.is_empty() => Self::Empty,
            InferredType::Unknown => Self::NullWord,
            InferredType::Text => Self::Text,
            _ => Self::Typed,
        }
    }
}

/// The cells of an opening that has records, by record and field.
struct Grid<'a> {
    opening: &'a Opening<'a>,
    cells: Vec<Vec<Cell>>,
    width: usize,
}

impl<'a> Grid<'a> {
    fn new(opening: &'a Opening<'a>, spelling: &Spelling) -> Self {
        let texts: Vec<Vec<String>> = opening.records.iter().map(|record| opening.cells(record)).collect();
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let cell = |row: usize, column: usize| {
            let text = &texts[row][column];
            // `02134` above `90210` is a value, although its column will be text.
            let below = texts.get(row + 1).and_then(|next| next.get(column));
            let is_code =
                is_digits(text) && below.is_none_or(|below| below.len() == text.len() && is_digits(below));
            if is_code { Cell::Typed } else { Cell::of(text, spelling) }
        };
        let cells_of = |row: usize| Vec::from_iter((0..texts[row].len()).map(|column| cell(row, column)));
        Self { opening, cells: (0..texts.len()).map(cells_of).collect(), width: opening.usual_width().fields }
    }

    fn filled(&self, row: usize) -> usize {
        self.cells[row].iter().filter(|cell| **cell != Cell::Empty).count()
    }

    /// Whether a record has values in more than half of the columns that are in use.
    fn is_full(&self, row: usize) -> bool {
        let fullest = (0..self.cells.len()).map(|other| self.filled(other)).max().unwrap_or(0);
        self.filled(row) * 2 > fullest.min(self.width)
    }

    /// Whether most values of a column below `row` are typed.
    fn is_typed_below(&self, row: usize, column: usize) -> bool {
        let count = |kind: Cell| {
            self.cells[row + 1..].iter().filter(|cells| cells.get(column) == Some(&kind)).count()
        };
        count(Cell::Typed) > count(Cell::Text)
    }

    /// Whether a record has this kind of cell above a typed column.
    fn has_above_typed(&self, row: usize, kind: Cell) -> bool {
        self.cells[row]
            .iter()
            .enumerate()
            .any(|(column, cell)| *cell == kind && self.is_typed_below(row, column))
    }

    /// Whether the evidence is strong that a record is a header, and that those above it are titles.
    fn is_header_below_titles(&self, row: usize) -> bool {
        if self.cells[row].contains(&Cell::Typed) || self.cells[row].len() < self.width || !self.is_full(row)
        {
            return false;
        }
        let may_be_title =
            |above: usize| self.filled(above) * 2 <= self.filled(row) || self.cells[above].len() < self.width;
        if !(0..row).all(may_be_title) {
            return false;
        }
        let records = &self.opening.records;
        let follows_gap = self.filled(row - 1) == 0 || records[row - 1].end < records[row].start;
        let names_typed_column = self.has_above_typed(row, Cell::Text);
        // Several lines with several values each may be the rows of a table that gained columns.
        match (0..row).filter(|above| self.filled(*above) > 1).count() {
            0 => follows_gap || names_typed_column,
            1 => names_typed_column,
            _ => follows_gap && names_typed_column,
        }
    }

    /// How many records stand above the header.
    fn count_titles(&self) -> usize {
        if self.opening.sample.is_sink_output {
            return 0;
        }
        (1..self.cells.len().min(HEADER_RECORDS)).find(|row| self.is_header_below_titles(*row)).unwrap_or(0)
    }

    fn first_is_header(&self) -> bool {
        if self.filled(0) == 0
            || self.cells[0].contains(&Cell::Typed)
            || self.opening.is_marked_as_row(&self.opening.records[0])
        {
            return false;
        }
        if self.has_above_typed(0, Cell::Text) {
            return true;
        }
        // A row may lack its numbers, where a header would name them.
        let lacks_numbers = self.has_above_typed(0, Cell::Empty) && !self.is_full(0);
        !lacks_numbers && !self.has_above_typed(0, Cell::NullWord)
    }

    fn header(&self, settings: &Settings) -> Option<&'a Record> {
        let titles = self.count_titles();
        let has_header = settings.header.unwrap_or_else(|| titles > 0 || self.first_is_header());
        has_header.then(|| &self.opening.records[titles])
    }
}
