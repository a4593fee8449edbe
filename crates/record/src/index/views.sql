-- A row for each run. Rehearsals, and rescores that stopped short, are in no view.
CREATE VIEW runs AS
SELECT run_id, timestamp, verdict, exit_code, state, recorded, git_commit, git_branch, git_dirty, sandbox, profile,
    total, passed, failed, errors, skipped, cancelled, duration_seconds, tokens, usd, rescored_from,
    EXISTS (
        SELECT 1 FROM run_rows later
        WHERE later.rescored_from IN (r.run_id, r.rescored_from) AND later.key != r.key AND later.is_result
            AND (later.rescored_from = r.run_id OR later.timestamp > r.timestamp)
    ) AS superseded,
    evalctl_version, note, suite, left_out
FROM run_rows r WHERE is_result;

-- A row for each eval of each run.
CREATE VIEW evals AS
SELECT run_id, timestamp, eval, file, tags, e.verdict, hash, measure
FROM eval_rows e JOIN run_rows USING (key);

-- A row for each harness and environment of each eval of each run, with the means of its scored attempts.
CREATE VIEW cells AS
SELECT run_id, timestamp, eval, harness, environment, c.passed, c.failed, c.errors, c.skipped, pass_rate, c.tokens,
    c.usd, agent_seconds, tool_calls, eval_hash, harness_hash, environment_hash, diagnostic, score, agent, agent_version
FROM cell_rows c JOIN run_rows USING (key);

-- A row for each variant that a run compared with a baseline.
CREATE VIEW comparisons AS
SELECT run_id, timestamp, eval, harness, variant, control_passed, control_scored, variant_passed, variant_scored,
    lift, low, high, c.verdict, pooled, diagnostic, baseline, baseline_harness, variant_harness, measure, pass_lift,
    score_lift, across_tasks_low, across_tasks_high, no_worse, provisional, expires, likely_chance, in_suite,
    withheld
FROM comparison_rows c JOIN run_rows USING (key) WHERE NOT c.overall;

-- A row for each comparison over all the evals of a run that share a variant.
CREATE VIEW overall AS
SELECT run_id, timestamp, suite, harness, variant, control_passed, control_scored, variant_passed, variant_scored,
    lift, low, high, c.verdict, pooled, diagnostic, baseline, baseline_harness, variant_harness, measure, pass_lift,
    score_lift, across_tasks_low, across_tasks_high, no_worse, provisional, expires, withheld
FROM comparison_rows c JOIN run_rows USING (key) WHERE c.overall;

-- A row for the last try of each attempt.
CREATE VIEW attempts AS
SELECT run_id, timestamp, attempt, eval, case_name, harness, environment, run, outcome, reason, cause, stop, retries,
    served_model, input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, a.tokens, a.usd, judge_usd,
    agent_seconds, a.duration_seconds, tool_calls, files_changed, score, reused_from, reused_attempt, agent,
    agent_version
FROM attempt_rows a JOIN run_rows USING (key);

-- A row for each failed attempt and each skill that it had; `skill` is null where it had none.
CREATE VIEW failing_attempts AS
SELECT run_id, timestamp, a.attempt, eval, case_name, harness, environment, run, reason, stop,
    (
        SELECT group_concat(c.name, ', ') FROM check_rows c
        WHERE c.key = a.key AND c.attempt = a.attempt AND c.outcome = 'fail' AND NOT c.advisory
    ) AS failed_checks,
    x.name AS skill, x.used AS skill_used
FROM attempt_rows a JOIN run_rows r ON r.key = a.key
LEFT JOIN exposure_rows x ON x.key = a.key AND x.attempt = a.attempt AND x.kind = 'skill'
WHERE a.outcome = 'fail';

-- A row for each check of each attempt.
CREATE VIEW checks AS
SELECT run_id, timestamp, attempt, eval, case_name, harness, environment, name, kind, turn, c.outcome, message,
    advisory, c.score, weight, veto, credit
FROM check_rows c JOIN attempt_rows USING (key, attempt) JOIN run_rows USING (key);

-- A row for each single test that a check of an attempt ran.
CREATE VIEW tests AS
SELECT run_id, timestamp, attempt, eval, case_name, harness, environment, c.name AS check_name, t.name, t.file, t.outcome,
    t.message
FROM check_rows c JOIN test_rows t ON t.list = c.test_list JOIN attempt_rows USING (key, attempt) JOIN run_rows USING (key);

-- A row for each tool of each attempt, with its calls added up.
CREATE VIEW tool_calls AS
SELECT run_id, timestamp, attempt, eval, case_name, harness, environment, outcome, tool, server, calls, t.errors,
    result_bytes
FROM tool_rows t JOIN attempt_rows USING (key, attempt) JOIN run_rows USING (key);

-- A row for each skill, rule and MCP server of each attempt, and how far it got.
CREATE VIEW exposure AS
SELECT run_id, timestamp, attempt, eval, case_name, harness, environment, outcome, kind, name, installed, offered, used,
    described
FROM exposure_rows JOIN attempt_rows USING (key, attempt) JOIN run_rows USING (key);

-- The skills of `exposure`.
CREATE VIEW skills AS
SELECT run_id, timestamp, attempt, eval, case_name, harness, environment, outcome, name AS skill, installed, offered,
    used, described
FROM exposure WHERE kind = 'skill';

-- The newest measured lift of each variant, and how many runs have measured it.
CREATE VIEW lift AS
SELECT eval_now AS eval, harness, variant_now AS variant, round(lift, 3) AS lift, round(low, 3) AS low,
    round(high, 3) AS high, verdict, runs, run_id, baseline_now AS baseline, measure, provisional
FROM (
    SELECT c.*, v.eval_now, v.environment_now AS variant_now, b.environment_now AS baseline_now, count(*) AS runs, max(timestamp)
    FROM comparisons c
    JOIN name_rows v ON v.eval = c.eval AND v.environment = c.variant
    JOIN name_rows b ON b.eval = c.eval AND b.environment = c.baseline
    WHERE lift IS NOT NULL AND diagnostic IS NULL AND run_id NOT IN (SELECT run_id FROM runs WHERE superseded)
    GROUP BY v.eval_now, harness, variant_now, baseline_now
)
ORDER BY eval_now, variant_now, baseline_now, harness;

-- What a scored attempt takes in each cell, on average over all runs; null unless known for all of them.
CREATE VIEW effort AS
SELECT eval_now AS eval, harness, environment_now AS environment, sum(n) AS attempts,
    round(1.0 * sum(passed) / sum(n), 3) AS pass_rate,
    iif(count(tokens) = count(*), round(sum(tokens * n) / sum(n), 1), NULL) AS tokens,
    iif(count(usd) = count(*), round(sum(usd * n) / sum(n), 6), NULL) AS usd,
    iif(count(agent_seconds) = count(*), round(sum(agent_seconds * n) / sum(n), 2), NULL) AS agent_seconds,
    iif(count(tool_calls) = count(*), round(sum(tool_calls * n) / sum(n), 2), NULL) AS tool_calls
FROM (SELECT *, passed + failed AS n FROM cells JOIN name_rows USING (eval, environment))
WHERE n > 0 AND run_id NOT IN (SELECT run_id FROM runs WHERE superseded)
GROUP BY eval_now, harness, environment_now ORDER BY eval_now, harness, environment_now != 'control', environment_now;
