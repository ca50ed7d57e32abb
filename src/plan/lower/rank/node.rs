//! Chooses how to run a `Window` node, which is DataFusion's name for the node that computes calls with `OVER`.

use datafusion::logical_expr::Window;

use super::Ranking;
use super::top_n::TopNOutput;
use crate::Result;
use crate::operator::rank::RankFunction;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::PlannedStream;
use crate::plan::lower::time_role::WindowKey;

impl Lowering<'_> {
    /// `limit` is the highest rank that a filter above lets through.
    pub fn lower_rank_or_over(&mut self, node: &Window, limit: Option<usize>) -> Result<PlannedStream> {
        let input = self.lower_rows(&node.input)?;
        let Some(ranking) = Ranking::from_window(node) else { return self.lower_over(node, input) };
        if let Some(stream) = self.try_firing_rank(node, &ranking, limit, &input)? {
            return Ok(stream);
        }
        let key_roles = input.expr_roles(&ranking.partition_by, node.input.schema());
        match WindowKey::find(&key_roles) {
            Some(window_key) => self.window_rank(node, &ranking, limit, &input, &window_key),
            None if self.is_streaming() => self.streaming_rank(node, &ranking, limit, input),
            None => self.batch_rank(node, &ranking, limit, &input),
        }
    }

    /// Lowers a rank of a stream that no window bounds.
    ///
    /// Row numbers in ascending order of time never change once given, so they need no changelog.
    fn streaming_rank(
        &mut self,
        node: &Window,
        ranking: &Ranking,
        limit: Option<usize>,
        input: PlannedStream,
    ) -> Result<PlannedStream> {
        let input_schema = node.input.schema();
        if ranking.function == RankFunction::RowNumber
            && let Some(domain) = ranking.ascending_time_domain(&input, input_schema)
        {
            if limit == Some(1) && ranking.order_by.len() == 1 {
                return self.keep_first(node, ranking, domain, &input);
            }
            if limit.is_none() {
                return self.lower_over(node, input);
            }
        }
        let output = TopNOutput { offset: 0, limit, emits_rank: true, schema: batch_schema(&node.schema) };
        self.top_n(ranking, &input, input_schema, output)
    }
}
