//! Applies `ALTER TABLE` and `ALTER VIEW` to a session's catalog.

use super::state::SqlSession;
use crate::sql::catalog::CatalogEntry;
use crate::sql::error::SqlResult;
use crate::sql::inference::TableInference;
use crate::sql::syntax::{AlterStatement, AlterationKind, OptionHints};

impl SqlSession {
    /// Applies `alter`, and checks the table or view that results as a new one is checked. On an error the session is
    /// unchanged.
    pub(super) fn alter(
        &mut self,
        alter: &AlterStatement,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<()> {
        let mut altered = self.clone();
        if let Err(error) = altered.alter_unchecked(alter, hints) {
            self.check_columns_are_known(alter, inference)?;
            return Err(error);
        }
        // The old name is unknown after `RENAME TO`, which leaves nothing to check.
        if let Some(entry) = altered.catalog.find(&altered.catalog.qualify(&alter.name)) {
            altered.with_planner(inference, hints, |planner| match entry.as_ref() {
                CatalogEntry::Table(definition) => planner.check_table(&alter.name, definition),
                CatalogEntry::SqlView { .. } | CatalogEntry::PlanView(_) => {
                    let view = planner.plan_table_name(&alter.name)?;
                    planner.result_fields(&view).map(|_| ())
                }
            })?;
        }
        self.catalog = altered.catalog;
        Ok(())
    }

    /// Fails if `alter` changes a table whose columns are not known until an earlier statement has run.
    fn check_columns_are_known(&self, alter: &AlterStatement, inference: &TableInference) -> SqlResult<()> {
        if let AlterationKind::Definition(_) = alter.alteration
            && let Ok(table) = self.catalog.table(&alter.name)
            && !table.has_physical_columns()
        {
            inference.check_no_pending_write(&table.to_spec(&alter.name.name.value, self.settings())?)?;
        }
        Ok(())
    }

    /// Applies `alter` without planning the table or view that results.
    pub(super) fn alter_unchecked(&mut self, alter: &AlterStatement, hints: &OptionHints) -> SqlResult<()> {
        let AlterStatement { name, kind, if_exists, alteration } = alter;
        if *if_exists && self.catalog.find(&self.catalog.qualify(name)).is_none() {
            return Ok(());
        }
        let entry = match alteration {
            AlterationKind::Rename(new_name) => return self.catalog.rename(name, *kind, new_name),
            AlterationKind::Definition(change) => {
                CatalogEntry::Table(Box::new(self.catalog.table(name)?.clone().altered(change)?))
            }
            AlterationKind::Query(query) => {
                self.catalog.get_of_kind(name, *kind)?;
                CatalogEntry::SqlView {
                    query: query.clone(),
                    columns: Vec::new(),
                    hints: hints.clone(),
                    database: self.catalog.current_database().to_owned(),
                }
            }
        };
        self.catalog.insert(name, entry);
        Ok(())
    }
}
