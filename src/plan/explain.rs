//! A plan in words.

use std::fmt;

use super::{Plan, Routing, StateRetention, Step, StepKind};
use crate::settings::RuntimeMode;

impl Step {
    /// What it does, on one line.
    pub fn detail(&self) -> String {
        match &self.kind {
            StepKind::Operator(recipe) => recipe.detail.clone(),
            StepKind::Sink(sink) => sink.describe(),
            StepKind::Source(reading) => {
                let (source, schema) = (&reading.table.source, reading.table.source.schema());
                let names: Vec<&str> =
                    reading.request.columns.iter().map(|c| schema.field(*c).name().as_str()).collect();
                format!("{} [{}]", source.describe(), names.join(", "))
            }
        }
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forward => "forward",
            Self::Key(columns) if columns.is_empty() => "gather",
            Self::Key(_) => "hash by key",
            Self::RoundRobin => "spread evenly",
            Self::Broadcast => "broadcast",
            Self::Direct(_) => "as the sender picks",
        })
    }
}

impl fmt::Display for StateRetention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UntilWindowsClose => f.write_str("until its windows close"),
            Self::UntilInputEnds => f.write_str("until the input ends"),
            Self::Bounded => f.write_str("of bounded size"),
            Self::UntilWatermarkPasses => f.write_str("until the watermark passes"),
            Self::UntilIdleFor(ttl) => write!(f, "until a key is untouched for {ttl:?}"),
            Self::ForeverWithoutTtl => f.write_str("for ever, unless table.exec.state.ttl is set"),
            Self::Forever => f.write_str("for ever"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} mode", if self.mode == RuntimeMode::Batch { "batch" } else { "streaming" })?;
        for (number, stage) in self.stages.iter().enumerate() {
            let head = &self.steps[stage.steps[0]];
            let plural = if head.parallelism == 1 { "" } else { "s" };
            let place = if stage.on_driver { ", on the driver" } else { "" };
            writeln!(f, "\nstage {}, {} partition{plural}{place}", number + 1, head.parallelism)?;
            for edge in &head.inputs {
                writeln!(f, "  exchange from {}: {}", self.steps[edge.from].name, edge.routing)?;
            }
            for (place, id) in stage.steps.iter().enumerate() {
                let step = &self.steps[*id];
                write!(f, "  {}", step.name)?;
                if place > 0 && step.inputs[0].from != stage.steps[place - 1] {
                    write!(f, " (after {})", self.steps[step.inputs[0].from].name)?;
                }
                writeln!(f, ": {}{}", step.detail(), if step.updating { " (updating)" } else { "" })?;
                if let Some((_, lifetime)) = step.state() {
                    writeln!(f, "    keeps state {lifetime}")?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
