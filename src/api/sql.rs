//! The bridge between a job's tables and SQL.

use super::{Job, Table};
use crate::Result;
use crate::sql::{EmbeddedSession, Script};

impl Job {
    /// The result of one SQL query, as a table. It may mention the job's views, the tables of
    /// [`Self::execute_sql`], and paths.
    ///
    /// ```
    /// use sakia::prelude::*;
    ///
    /// let job = Job::new();
    /// job.read(Parquet::at("testdata/flights"))?.create_view("flights");
    /// let airports = job.sql("SELECT DISTINCT origin FROM flights")?.collect()?;
    /// job.run()?;
    /// assert_eq!(airports.len(), 3);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn sql(&self, query: &str) -> Result<Table> {
        let script = Script::new("sql", query, &Default::default())?;
        Table::new(self.clone(), self.in_sql(|sql| sql.plan_query(&script))?).checked()
    }

    /// Takes `CREATE`, `DROP`, `SET` and `INSERT` statements. Nothing runs yet: each `INSERT` becomes one
    /// more sink of this job, so it cannot read what another writes. After an error, none has had an effect.
    pub fn execute_sql(&self, statements: &str) -> Result<()> {
        let script = Script::new("sql", statements, &Default::default())?;
        let asked = self.in_sql(|sql| sql.execute(&script))?;
        asked.settings.iter().try_for_each(|(key, value)| self.apply(key, value))?;
        asked.outputs.into_iter().for_each(|output| self.add_output(output));
        Ok(())
    }

    /// Keeps what `work` did only if it succeeds.
    fn in_sql<T>(&self, work: impl FnOnce(&mut EmbeddedSession) -> Result<T>) -> Result<T> {
        let mut draft = self.draft();
        let mut sql = draft.sql.clone();
        sql.sync_with_job(draft.settings.clone(), draft.names.clone());
        let result = work(&mut sql)?;
        (draft.names, draft.sql) = (sql.used_names().clone(), sql);
        Ok(result)
    }
}

impl Table {
    /// Lets the job's SQL mention this table by `name`, in place of any table or view of that name.
    pub fn create_view(self, name: &str) {
        self.job().draft().sql.register_view(name, self.plan().clone());
    }
}
