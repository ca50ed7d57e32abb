//! Lowers the nodes that take each row on its own: projections, filters, unions and `UNNEST`.

mod columns;
mod project_filter;
mod union;
mod unnest;
