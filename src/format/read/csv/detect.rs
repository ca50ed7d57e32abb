//! Finds the delimiter and the header of a CSV file, given the table's columns.

use arrow::datatypes::DataType;
use foldhash::HashMap;

use super::dialect::{Dialect, Record};
use super::opening::{HEADER_RECORDS, Opening, Reading, unnamed};
use super::{Settings, Table, conventions};
use crate::format::loose_name;
use crate::format::read::FileDecoder;
use crate::format::read::blocks::Sample;
use crate::format::read::column::{Column, Misfit, Spelling};
use crate::format::read::number::Separator;
use crate::format::read::rows::excerpt;
use crate::format::read::warnings::Topic;
use crate::{Error, Result};

/// A record that names some of the declared columns.
struct Header {
    dialect: Dialect,
    end: usize,
    names: Vec<String>,
    /// For each declared column, its field.
    fields: Vec<Option<usize>>,
    /// The records above the header that hold any text.
    titles: Vec<String>,
}

impl Header {
    fn named(&self) -> usize {
        self.fields.iter().flatten().count()
    }
}

/// How one file is read.
struct Detected {
    table: Table,
    /// Where its first row starts.
    start: usize,
    header: Option<Header>,
    /// Another delimiter under which the rows would fit the table too.
    rival: Option<u8>,
}

struct Detector<'a> {
    format: &'a FileDecoder,
    settings: &'a Settings,
    sample: &'a Sample,
}

impl Detector<'_> {
    fn width(&self) -> usize {
        self.format.declared.fields().len()
    }

    /// How a text reads in the declared column at `index`.
    fn read(&self, index: usize, text: &str) -> Reading {
        let Some(field) = self.format.declared.fields().get(index) else { return Reading::Text };
        if *field.data_type() == DataType::Utf8View {
            return Reading::Text;
        }
        let spelling =
            Spelling { separator: Separator::Either, ..self.settings.spelling(&self.format.spelling) };
        let converts = Column::new(field.data_type(), &spelling)
            .is_ok_and(|mut column| self.settings.push(&mut column, text.as_bytes(), false).is_ok());
        if converts {
            return Reading::Typed;
        }
        match spelling.stamp(text.as_bytes()) {
            Err(Misfit::DayOrMonth) if field.data_type().is_temporal() => Reading::AmbiguousDate,
            _ => Reading::Misfit,
        }
    }

    /// Whether a record has the fields that the table takes by position.
    fn fits(&self, opening: &Opening, record: &Record) -> bool {
        Table::by_position(self.format, self.settings, opening.dialect)
            .check(record, &self.sample.text)
            .is_ok()
    }

    /// Whether a record reads by position as a row of the table.
    fn is_row(&self, opening: &Opening, record: &Record) -> bool {
        self.fits(opening, record)
            && opening
                .cells(record)
                .iter()
                .enumerate()
                .all(|(at, cell)| self.read(at, cell) != Reading::Misfit)
    }

    /// Whether a record is a row with a value in every column, which a title is not.
    fn is_full_row(&self, opening: &Opening, record: &Record) -> bool {
        let filled = opening.cells(record).iter().take_while(|cell| !cell.is_empty()).count();
        filled >= self.width() && self.is_row(opening, record)
    }

    /// The record at `index` as a header, if it spells the name of a declared column.
    fn header_at(&self, opening: &Opening, index: usize, loose_names: &[String]) -> Option<Header> {
        let record = opening.records.get(index)?;
        if !opening.cells(record).iter().any(|cell| loose_names.contains(&loose_name(cell).collect())) {
            return None;
        }
        let names = opening.names(record);
        let exact: HashMap<&String, usize> = names.iter().zip(0..).collect();
        let loose: HashMap<String, usize> =
            names.iter().enumerate().rev().map(|(at, name)| (loose_name(name).collect(), at)).collect();
        let declared = self.format.declared.fields().iter().zip(loose_names);
        let fields =
            declared.map(|(field, key)| exact.get(field.name()).or(loose.get(key)).copied()).collect();
        let titles = opening.records[..index]
            .iter()
            .filter(|title| opening.cells(title).iter().any(|cell| !cell.is_empty()))
            .map(|title| excerpt(self.sample.text[title.start..title.end].trim_ascii()))
            .collect();
        Some(Header { dialect: opening.dialect, end: record.end, names, fields, titles })
    }

    /// Whether rows stand at or above the record at `index`, so that it is no header whatever it spells.
    fn is_among_rows(&self, opening: &Opening, index: usize, header: &Header) -> bool {
        let record = &opening.records[index];
        if self.sample.is_sink_output {
            return record.start > 0 || (self.settings.header.is_none() && opening.is_marked_as_row(record));
        }
        let is_promised = self.settings.header == Some(true) && header.named() == self.width();
        // Any title would pass for a row of a table that takes one text column from a wider file.
        let picks_one_column = self.width() == 1 && header.names.len() > 1;
        !is_promised
            && !picks_one_column
            && opening.records[..index].iter().any(|above| self.is_full_row(opening, above))
    }

    /// The first of the records that name the most columns, if those are enough for a header.
    fn find_header(&self, openings: &[Opening]) -> Option<Header> {
        if self.settings.header == Some(false) {
            return None;
        }
        let declared = self.format.declared.fields();
        let loose_names: Vec<String> =
            declared.iter().map(|field| loose_name(field.name()).collect()).collect();
        let mut best: Option<Header> = None;
        for index in 0..HEADER_RECORDS {
            for opening in openings {
                let Some(header) = self.header_at(opening, index, &loose_names) else { continue };
                if header.named() <= best.as_ref().map_or(0, Header::named)
                    || self.is_among_rows(opening, index, &header)
                {
                    continue;
                }
                if header.named() == self.width() {
                    return Some(header);
                }
                best = Some(header);
            }
        }
        // A line that names most columns is surely a header, and would be misread as a row.
        best.filter(|header| self.settings.header == Some(true) || header.named() * 2 > self.width().max(2))
    }

    fn by_name(&self, header: Header) -> Result<Detected> {
        if let Some(missing) = header.fields.iter().position(Option::is_none)
            && !self.settings.allows_fewer
        {
            let name = self.format.declared.field(missing).name();
            return Err(Error::failed(format!("the header has no column {name}")).help(
                "declare the header's names, or set 'csv.fail-on-missing-columns' = 'false' to read nulls",
            ));
        }
        let table = Table {
            width: header.names.len(),
            fields: self.format.columns.iter().map(|column| header.fields[*column]).collect(),
            has_header: true,
            ..Table::by_position(self.format, self.settings, header.dialect)
        };
        Ok(Detected { table, start: header.end, header: Some(header), rival: None })
    }

    fn by_position(&self, mut openings: Vec<Opening>) -> Result<Detected> {
        // A semicolon may be text in a lone column, and may separate the members of a nested one.
        let has_nested = self.format.declared.fields().iter().any(|field| field.data_type().is_nested());
        let commas_fit = openings.first().is_some_and(|comma| comma.usual_width().fields == self.width());
        if self.width() == 1 || (has_nested && commas_fit) {
            openings.truncate(1);
        }
        let mut rival = None;
        if openings.len() > 1 {
            let evidence = |opening: &Opening| {
                let fitting = opening.records.iter().filter(|record| self.fits(opening, record)).count();
                opening.evidence(fitting * 2 > opening.records.len(), |index, text| self.read(index, text))
            };
            openings.sort_by_cached_key(|opening| std::cmp::Reverse(evidence(opening)));
            let second = &openings[1];
            if evidence(second).splits && second.records.iter().all(|record| self.is_row(second, record)) {
                rival = Some(second.dialect.delimiter);
            }
        }
        let opening = openings.first().ok_or_else(|| Error::internal("a CSV file has no delimiter"))?;
        // With no header to show it, a space after a delimiter may well be part of the value.
        let is_padded = opening.dialect.padded && opening.has_space_before_quote();
        let dialect = Dialect { padded: self.settings.dialect.padded || is_padded, ..opening.dialect };
        let start = match opening.records.first() {
            Some(first) if self.settings.header == Some(true) => first.end,
            _ => opening.start,
        };
        Ok(Detected {
            table: Table::by_position(self.format, self.settings, dialect),
            start,
            header: None,
            rival,
        })
    }

    fn detect(&self) -> Result<Detected> {
        let mut openings = Opening::candidates(self.settings, self.sample);
        let has_table_width =
            |comma: &Opening| comma.records.iter().all(|row| row.fields.len() == self.width());
        if self.sample.is_sink_output && self.width() > 1 && openings.first().is_some_and(has_table_width) {
            openings.truncate(1);
        }
        match self.find_header(&openings) {
            Some(header) => self.by_name(header),
            None => self.by_position(openings),
        }
    }

    fn warn_of_header(&self, header: &Header) {
        let file = &self.sample.file;
        let warnings = &self.format.warnings;
        if let Some(first) = header.titles.first() {
            let message = match header.titles.len() {
                1 => format!("skipped the line {first:?} above the header of {file}"),
                count => format!("skipped {count} lines above the header of {file}, from {first:?} on"),
            };
            warnings.add(
                Topic::SkippedLines,
                file,
                &message,
                "if the file has no header, set 'csv.header' = 'false'",
            );
        }
        if !self.format.spelling.inferred {
            return;
        }
        let mut is_read = vec![false; header.names.len()];
        for field in header.fields.iter().flatten() {
            is_read[*field] = true;
        }
        for (name, _) in header.names.iter().zip(is_read).filter(|(_, is_read)| !is_read) {
            let message = format!("the column {name} of {file} is left out, as no sampled file has it");
            warnings.add(Topic::UnknownColumn, name, &message, "declare the table's columns");
        }
        let names_typed_column =
            self.format.declared.fields().iter().zip(&header.fields).any(|(column, field)| {
                *column.data_type() != DataType::Utf8View
                    && field.is_some_and(|at| header.names[at] != unnamed(at))
            });
        if self.settings.header.is_none() && !names_typed_column {
            let line = excerpt(header.names.join(", ").as_bytes());
            let message = format!("{line:?} is taken for the header of {file}, although it could be a row");
            warnings.add_once(Topic::Header, &message, "set 'csv.header' to 'true' or 'false'");
        }
    }

    /// A file without the header that the columns were inferred from may have another, which then reads as a row.
    fn warn_of_missing_header(&self) {
        let first = self.format.declared.fields().first();
        let is_empty = self.sample.text.trim_ascii().is_empty();
        if self.format.spelling.inferred
            && !is_empty
            && first.is_some_and(|first| *first.name() != unnamed(0))
        {
            let file = &self.sample.file;
            let message =
                format!("{file} lacks the header of the other files, so its columns match by position");
            self.format.warnings.add(Topic::Header, file, &message, "declare the table's columns");
        }
    }

    /// A header such as `country,2019,2020` holds numbers, so inference has taken it for a row.
    fn warn_of_years_as_names(&self, detected: &Detected) {
        if !self.format.spelling.inferred || self.settings.header.is_some() {
            return;
        }
        let opening = Opening::new(detected.table.dialect, self.sample, detected.start);
        let [first, second, ..] = &opening.records[..] else { return };
        if has_year(&opening.cells(first)) && !has_year(&opening.cells(second)) {
            let line = excerpt(self.sample.text[first.start..first.end].trim_ascii());
            let file = &self.sample.file;
            let message = format!("{line:?} is taken for a row of {file}, although it could be the header");
            self.format.warnings.add_once(Topic::Header, &message, "set 'csv.header' to 'true' or 'false'");
        }
    }

    fn warn_of_dialect(&self, detected: &Detected) {
        let file = &self.sample.file;
        let warnings = &self.format.warnings;
        let dialect = detected.table.dialect;
        let delimiter = char::from(dialect.delimiter);
        let is_unconfirmed = self.format.spelling.inferred
            && self.settings.detects_delimiter
            && detected.header.is_none()
            && delimiter != ',';
        if detected.rival.is_some() || is_unconfirmed {
            let doubt = match detected.rival {
                Some(rival) => format!("although {:?} would fit too", char::from(rival)),
                None => "with no header to confirm it".to_owned(),
            };
            let message = format!("the fields of {file} are split at {delimiter:?}, {doubt}");
            warnings.add_once(Topic::Delimiter, &message, "set 'csv.field-delimiter'");
        }
        if dialect.padded && !self.settings.dialect.padded {
            let message = format!("the spaces after each delimiter of {file} are dropped");
            warnings.add_once(Topic::Padding, &message, "set 'csv.trim-spaces' to 'true' or 'false'");
        }
    }
}

fn has_year(cells: &[String]) -> bool {
    cells.iter().any(|cell| cell.parse::<u16>().is_ok_and(|year| (1800..=2100).contains(&year)))
}

/// Whether the lines so far hold a header or start with a sound row, so that no more need be waited for.
pub fn can_lay_out(format: &FileDecoder, settings: &Settings, sample: &Sample) -> bool {
    let detector = Detector { format, settings, sample };
    let Ok(Detected { table, start, .. }) = detector.detect() else { return true };
    let opening = Opening::new(table.dialect, sample, start);
    let Some(first) = opening.records.first() else { return false };
    let is_ambiguous = |(at, cell): (usize, &String)| detector.read(at, cell) == Reading::AmbiguousDate;
    table.has_header
        || settings.header.is_some()
        || opening.records.len() >= HEADER_RECORDS
        || (detector.is_row(&opening, first) && !opening.cells(first).iter().enumerate().any(is_ambiguous))
}

/// Fills in the spelling of each wanted column, warns of what was guessed, and returns where the first row starts.
pub fn lay_out(
    format: &FileDecoder,
    settings: &Settings,
    sample: &Sample,
    spellings: &mut [Spelling],
) -> Result<(Table, usize)> {
    let detector = Detector { format, settings, sample };
    let detected = detector.detect()?;
    detector.warn_of_dialect(&detected);
    let fields = match &detected.header {
        Some(header) => {
            detector.warn_of_header(header);
            header.fields.clone()
        }
        None => {
            detector.warn_of_missing_header();
            detector.warn_of_years_as_names(&detected);
            (0..detector.width()).map(Some).collect()
        }
    };
    let Detected { mut table, start, .. } = detected;
    if sample.is_sink_output {
        table.read_as_written();
    }
    let rows = conventions::SampledRows { settings, dialect: table.dialect, sample, start };
    rows.spell_declared(format, &fields, spellings);
    Ok((table, start))
}
