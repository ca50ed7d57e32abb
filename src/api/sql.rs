//! Lets a Rust job use SQL, and lets that SQL use the job's tables.

use super::job::Job;
use super::table::Table;
use crate::Result;
use crate::sql::{EmbeddedSession, Script};

impl Job {
    /// The result of one SQL query, as a table. The query can refer to the job's views, to the tables that
    /// [`Self::execute_sql`] created, and to paths.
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
        let plan = self.with_sql_session(|session| session.plan_query(&script))?;
        Table::new(self.clone(), plan).validated()
    }

    /// Applies `CREATE`, `DROP`, `SET` and `INSERT` statements to this job. If any of them fails, none takes effect.
    ///
    /// Nothing runs yet. Each `INSERT` becomes another sink of this job, so it cannot read what another one writes.
    pub fn execute_sql(&self, statements: &str) -> Result<()> {
        let script = Script::new("sql", statements, &Default::default())?;
        let effects = self.with_sql_session(|session| session.execute(&script))?;
        for (key, value) in &effects.settings {
            self.apply_setting(key, value)?;
        }
        for output in effects.outputs {
            self.add_output(output);
        }
        Ok(())
    }

    /// Calls `action` on a copy of the job's SQL session, which replaces the session only if `action` succeeds.
    fn with_sql_session<T>(&self, action: impl FnOnce(&mut EmbeddedSession) -> Result<T>) -> Result<T> {
        let mut definition = self.definition();
        let mut session = definition.sql.clone();
        session.sync_with_job(definition.settings.clone(), definition.used_names.clone());
        let result = action(&mut session)?;
        definition.used_names = session.used_names().clone();
        definition.sql = session;
        Ok(result)
    }
}

impl Table {
    /// Registers this table as a view for the job's SQL. It replaces any table or view with that name.
    pub fn create_view(self, name: &str) {
        self.job().definition().sql.register_view(name, self.plan().clone());
    }
}
