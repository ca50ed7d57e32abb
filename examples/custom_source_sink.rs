//! A source that resumes from its position, and a sink whose files appear only when they are committed.

use std::fs;
use std::path::PathBuf;

use sakia::{Fallible, Job, Next, Sink, Source};

/// A source of the numbers from 1 to 10. Its position is the last number that it has emitted.
struct NumberSource {
    last: u64,
}

impl Source for NumberSource {
    type Element = u64;
    type Position = u64;

    fn open(&mut self, position: Option<u64>) -> Fallible {
        self.last = position.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self) -> Fallible<Next<u64>> {
        if self.last == 10 {
            return Ok(Next::End);
        }
        self.last += 1;
        Ok(Next::Element(self.last))
    }

    fn position(&self) -> u64 {
        self.last
    }
}

/// A sink that prepares a `.staged` file at each checkpoint, and commits it by renaming it to `.txt`.
struct StagedFileSink {
    folder: PathBuf,
    /// The numbers since the last checkpoint.
    numbers: Vec<u64>,
}

impl Sink<u64> for StagedFileSink {
    /// The file that holds the numbers, if there were any.
    type Staged = Option<PathBuf>;

    fn put(&mut self, number: u64) -> Fallible {
        self.numbers.push(number);
        Ok(())
    }

    fn prepare(&mut self) -> Fallible<Option<PathBuf>> {
        let Some(first) = self.numbers.first() else { return Ok(None) };
        let staged = self.folder.join(format!("from-{first}.staged"));
        fs::write(&staged, format!("{:?}", std::mem::take(&mut self.numbers)))?;
        fs::File::open(&staged)?.sync_all()?;
        Ok(Some(staged))
    }

    fn commit(&mut self, staged: Option<PathBuf>) -> Fallible {
        // If this commit is being repeated, the file has already been renamed.
        if let Some(staged) = staged
            && staged.exists()
        {
            fs::rename(&staged, staged.with_extension("txt"))?;
        }
        Ok(())
    }

    fn discard(&mut self) -> Fallible {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "staged") {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn main() -> Fallible {
    let checkpoints = tempfile::tempdir()?;
    let output = tempfile::tempdir()?;
    let folder = output.path().to_owned();
    let job = Job::new().checkpoint(checkpoints.path());
    job.source(NumberSource { last: 0 })
        .map(|number| number * number)
        .sink("squares", move || StagedFileSink { folder: folder.clone(), numbers: Vec::new() });
    job.run()?;

    for file in fs::read_dir(&output)? {
        let file = file?;
        println!("{}: {}", file.file_name().display(), fs::read_to_string(file.path())?);
    }
    Ok(())
}
