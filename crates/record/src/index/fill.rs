//! Turns one record into rows, in the order of the columns in `tables.sql`.

use rusqlite::{Connection, Result, ToSql, params};
use serde::Serialize;

use crate::store::StoredRun;
use crate::trend::{Digest, Lineage};
use crate::{Attempt, Comparison, Record, Usage};

pub fn insert(
    connection: &Connection,
    run: &StoredRun,
    stamp: &str,
    mut record: Record,
) -> Result<()> {
    let digest = Digest {
        recorded: run.is_recorded(),
        accepted: run.accepted(),
        ..Digest::of(&record)
    };
    let attempts = std::mem::take(&mut record.attempts);
    let record = record.without_attempts();

    let git = record.git.as_ref();
    // With a fixed number of digits, times sort as text.
    let timestamp = format!("{:.6}", record.timestamp);
    #[rustfmt::skip]
    add(connection, "run_rows", params![
        None::<i64>, record.run_id, stamp, record.rehearsal, timestamp, record.verdict.as_str(), record.exit_code,
        name(&record.state), run.is_recorded(), git.map(|git| &git.commit), git.map(|git| &git.branch),
        git.map(|git| git.dirty), record.sandbox.kind, record.settings.profile, record.total, record.passed,
        record.failed, record.errors, record.skipped, record.cancelled, record.duration_seconds,
        record.usage.map(|usage| integer(usage.tokens())), record.usage.map(|usage| usage.usd), record.rescored_from,
        record.evalctl_version, record.note, record.settings.suite, record.is_result(),
        record.left_out.iter().map(|it| i64::from(it.cases)).sum::<i64>(),
    ])?;
    let key = connection.last_insert_rowid();
    add(
        connection,
        "summary_rows",
        params![key, serde_json::to_string(&summary_of(&record)).ok()],
    )?;
    if !record.is_result() {
        return Ok(());
    }
    add(
        connection,
        "digest_rows",
        params![key, serde_json::to_string(&digest).ok()],
    )?;
    insert_results(connection, key, &record)?;
    for attempt in &attempts {
        insert_attempt(connection, key, attempt, &record)?;
        for check in &attempt.checks {
            insert_tests(connection, run, check)?;
        }
    }
    Ok(())
}

/// A year of these is parsed for one view of history, which shows none of the details that make up
/// most of a record.
fn summary_of(record: &Record) -> Record {
    let mut summary = record.clone();
    for cell in &mut summary.cells {
        cell.tries.clear();
        cell.checks.clear();
    }
    for comparison in summary.comparisons.iter_mut().chain(&mut summary.overall) {
        comparison.checks.clear();
        comparison.effort.clear();
    }
    summary
}

fn insert_tests(
    connection: &Connection,
    run: &StoredRun,
    check: &crate::CheckResult,
) -> Result<()> {
    let Some(list) = &check.test_results else {
        return Ok(());
    };
    let mut known = connection.prepare_cached("SELECT 1 FROM test_rows WHERE list = ?")?;
    // Part of a list must not stand for it in the other runs that share it.
    if known.exists([&list.0])? || run.open(list).is_err() {
        return Ok(());
    }
    for test in run.tests(check) {
        add(
            connection,
            "test_rows",
            params![
                list.0,
                test.name,
                test.file,
                name(&test.outcome),
                test.message
            ],
        )?;
    }
    Ok(())
}

/// Works out anew what each eval and environment is called now.
pub fn refresh_names(connection: &Connection, digests: &[Digest]) -> Result<()> {
    let lineage = Lineage::of(digests.iter());
    connection.execute("DELETE FROM name_rows", [])?;
    let mut statement = connection.prepare("SELECT DISTINCT eval, environment FROM cell_rows")?;
    for row in statement.query_map([], |row| <(String, String)>::try_from(row))? {
        let (eval, environment) = row?;
        let now = (
            lineage.eval(&eval),
            lineage.environment(&eval, &environment),
        );
        add(
            connection,
            "name_rows",
            params![eval, environment, now.0, now.1],
        )?;
    }
    Ok(())
}

#[rustfmt::skip]
fn insert_results(connection: &Connection, key: i64, record: &Record) -> Result<()> {
    for eval in &record.evals {
        let tags = serde_json::to_string(&eval.tags).ok();
        add(connection, "eval_rows", params![
            key, eval.name, eval.file, tags, eval.verdict.as_str(), eval.hash, name(&eval.measure),
        ])?;
    }
    for cell in &record.cells {
        let eval = record.eval(&cell.eval);
        let harness = record.harnesses.iter().find(|harness| harness.id == cell.harness);
        let environment = eval.and_then(|eval| eval.environments.iter().find(|found| found.name == cell.environment));
        let arm = crate::ArmId::new(&cell.harness, &cell.environment);
        let fingerprints = eval.and_then(|eval| eval.fingerprints.as_ref()).map(|all| all.only(&arm));
        let fingerprints = fingerprints.map(|own| serde_json::json!(own).to_string());
        add(connection, "cell_rows", params![
            key, cell.eval, cell.harness, cell.environment, cell.passed, cell.failed, cell.errors, cell.skipped,
            cell.pass_rate, cell.mean.tokens, cell.mean.usd, cell.mean.agent_seconds, cell.mean.tool_calls,
            eval.map(|eval| &eval.hash), harness.map(|harness| &harness.hash), environment.map(|found| &found.hash),
            environment.and_then(|found| name(&found.diagnostic)), fingerprints, cell.score,
            harness.map(|harness| &harness.agent), harness.and_then(|harness| harness.version.as_ref()),
        ])?;
    }
    for comparison in &record.comparisons {
        insert_comparison(connection, key, comparison, false)?;
    }
    for comparison in &record.overall {
        insert_comparison(connection, key, comparison, true)?;
    }
    Ok(())
}

#[rustfmt::skip]
fn insert_comparison(connection: &Connection, key: i64, c: &Comparison, is_overall: bool) -> Result<()> {
    let across_tasks = c.across_tasks.map(|lift| lift.interval);
    let expires = c.provisional.map(|provisional| format!("{:.6}", provisional.expires));
    add(connection, "comparison_rows", params![
        key, c.eval, c.harness, c.variant, c.control_arm.passed, c.control_arm.scored, c.variant_arm.passed,
        c.variant_arm.scored, c.lift, c.interval.map(|[low, _]| low), c.interval.map(|[_, high]| high),
        c.verdict.as_str(), c.pooled, name(&c.diagnostic), c.baseline, c.baseline_cell().harness,
        c.variant_cell().harness, name(&c.measure), c.pass_lift.map(|it| it.lift), c.score_lift.map(|it| it.lift),
        across_tasks.map(|[low, _]| low), across_tasks.map(|[_, high]| high), c.no_worse, c.provisional.is_some(),
        expires, c.likely_chance, c.in_suite, is_overall, c.withheld,
    ])
}

#[rustfmt::skip]
fn insert_attempt(connection: &Connection, key: i64, a: &Attempt, record: &Record) -> Result<()> {
    let harness = record.harnesses.iter().find(|harness| harness.id == a.harness);
    let tokens = |count: fn(&Usage) -> u64| a.usage.as_ref().map(count).map(integer);
    let served = if a.served_models.is_empty() { None } else { Some(a.served_models.join(", ")) };
    add(connection, "attempt_rows", params![
        key, a.id, a.eval, a.case, a.harness, a.environment, a.run, a.outcome.as_str(), a.reason, name(&a.cause),
        name(&a.stop), a.retries, served, tokens(|usage| usage.input), tokens(|usage| usage.cache_read),
        tokens(|usage| usage.cache_write), tokens(|usage| usage.output), tokens(Usage::tokens),
        a.usage.map(|usage| usage.usd), a.judge_usage.map(|usage| usage.usd), a.agent_seconds(), a.duration_seconds(),
        a.tool_calls(), integer(a.changes.len() as u64), a.score,
        a.reused_from.as_ref().map(|source| &source.run_id), a.reused_from.as_ref().map(|source| source.attempt),
        harness.map(|harness| &harness.agent), harness.and_then(|harness| harness.version.as_ref()),
    ])?;
    for check in &a.checks {
        add(connection, "check_rows", params![
            key, a.id, check.name, check.kind.as_str(), check.turn, check.outcome.as_str(), check.message, check.advisory,
            check.score, check.weight(), check.veto, check.earned(), check.test_results.as_ref().map(|list| &list.0),
        ])?;
    }
    for tool in a.known_tools() {
        add(connection, "tool_rows", params![
            key, a.id, tool.name, tool.server, tool.calls, tool.errors, integer(tool.result_bytes),
        ])?;
    }
    for item in &a.exposure {
        add(connection, "exposure_rows", params![
            key, a.id, name(&item.kind), item.name, name(&item.installed), name(&item.offered), name(&item.used),
            name(&item.described),
        ])?;
    }
    Ok(())
}

fn add(connection: &Connection, table: &str, values: &[&dyn ToSql]) -> Result<()> {
    let sql = format!(
        "INSERT INTO {table} VALUES (?{})",
        ",?".repeat(values.len() - 1)
    );
    connection.prepare_cached(&sql)?.execute(values).map(drop)
}

/// The name that an enum has in JSON; `None` for an absent one.
fn name(value: &impl Serialize) -> Option<String> {
    serde_json::to_value(value)
        .ok()?
        .as_str()
        .map(str::to_owned)
}

fn integer(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
