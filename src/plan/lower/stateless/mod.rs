//! Lowers the nodes that take each row on its own: projections, filters, unions, `UNNEST` and changelog conversions.

mod changelog;
mod columns;
mod project_filter;
mod union;
mod unnest;
