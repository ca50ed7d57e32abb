//! `sakia worker`: it plans the statements that drivers send, and runs its share of them.

use crate::Result;
use crate::cluster::{self, BuildInfo, ListenOptions};
use crate::runtime::Counters;
use crate::settings::Settings;
use crate::sql::SerializedSqlJob;

pub fn serve(listening: &ListenOptions) -> Result<()> {
    let plan =
        |replay: SerializedSqlJob, settings: &mut Settings| Ok((replay.plan(settings)?, Counters::default()));
    cluster::serve(listening, &BuildInfo::for_sql(), plan).map(drop)
}
