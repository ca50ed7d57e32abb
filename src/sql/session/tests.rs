//! The session as a shell or a program uses it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Volatility, create_udf, lit};

use super::SqlSession;
use crate::connector::PrintStyle;
use crate::runtime::JobHandle;
use crate::settings::Settings;
use crate::sql::Script;

fn script(text: &str) -> Script {
    Script::new("input", text, &BTreeMap::new()).unwrap()
}

fn session() -> SqlSession {
    let mut session = SqlSession::new(Settings::default(), PrintStyle::Json);
    let table = "CREATE TABLE t (a INT, twice AS a * 2, b STRING, xs ARRAY<INT>) WITH ('path' = 't.csv')";
    session.run(&script(table), &JobHandle::default()).unwrap();
    session
}

#[test]
fn it_remembers_scripts_that_succeed_and_nothing_of_one_that_is_refused() {
    let mut session = session();
    session.run(&script("CREATE VIEW v AS SELECT b, twice + 1 FROM t"), &JobHandle::default()).unwrap();
    session.run(&script("DROP VIEW v; SELECT c FROM t"), &JobHandle::default()).unwrap_err();
    assert_eq!(session.tables(), ["t", "v"]);
    assert_eq!(session.columns("t").unwrap(), ["a", "twice", "b", "xs"]);
    assert_eq!(session.columns("v").unwrap(), ["b", "EXPR$1"]);
}

#[test]
fn a_query_uses_registered_views_and_functions() {
    let mut session = session();
    session.register_view(
        "given",
        LogicalPlanBuilder::empty(true).project([lit(1).alias("n")]).unwrap().build().unwrap(),
    );
    let same = Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0])));
    session.register_scalar(Arc::new(create_udf(
        "Same",
        vec![DataType::Int32],
        DataType::Int32,
        Volatility::Immutable,
        same,
    )));
    let plan = session.plan_query(&script("SELECT SAME(given.n) AS m FROM given")).unwrap();
    assert_eq!(plan.expressions()[0].to_string(), "Same(given.n) AS m");
}

#[test]
fn mentions_share_one_table_unless_a_hint_changes_it() {
    let query = "SELECT a FROM t UNION ALL SELECT a FROM `t` WHERE a IN (SELECT a FROM t /*+ OPTIONS('path' = '*/u.csv') */)";
    let mut scans = Vec::new();
    let collect = |plan: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = plan {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    session().plan_query(&script(query)).unwrap().apply_with_subqueries(collect).unwrap();
    scans.sort_by_key(|scan| scan.table_name.clone());
    assert_eq!(scans.iter().map(|scan| scan.table_name.table()).collect::<Vec<_>>(), ["t", "t", "t#2"]);
    assert!(
        Arc::ptr_eq(&scans[0].source, &scans[1].source) && !Arc::ptr_eq(&scans[0].source, &scans[2].source)
    );
}

/// Every way to cut a word out of a statement gives a plan or an error with a place.
#[test]
fn a_damaged_script_never_panics() {
    let whole = "CREATE TABLE u ( ts TIMESTAMP ( 3 ) , m INT METADATA FROM 'm' VIRTUAL , WATERMARK FOR ts AS ts ) LIKE t ( EXCLUDING ALL ) ; \
                 CREATE VIEW v ( n ) AS WITH w AS ( SELECT * , NOW ( ) AS ts FROM t /*+ OPTIONS ( 'format' = 'csv' ) */ ) \
                 SELECT x FROM SESSION ( TABLE w PARTITION BY ( a , b ) , DESCRIPTOR ( ts ) , INTERVAL '1' DAY ) JOIN t USING ( a ) , UNNEST ( w . xs ) e ( x ) ;";
    let (session, words) = (session(), whole.split(' ').collect::<Vec<_>>());
    session.explain(&script(whole), &JobHandle::default()).unwrap();
    for cut in 0..words.len() {
        let text = [&words[..cut], &words[cut + 1..]].concat().join(" ");
        if let Err(error) = session.explain(&script(&text), &JobHandle::default()) {
            assert_eq!(error.kind(), crate::ErrorKind::Invalid, "{text}");
            assert!(error.place().is_some_and(|place| place.starts_with("input:1:")), "{text}");
        }
    }
}
