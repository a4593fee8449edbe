-- What the cache stores. Only the views in views.sql are promised to users.
CREATE TABLE run_rows (
    key INTEGER PRIMARY KEY, run_id TEXT UNIQUE, stamp TEXT, rehearsal INTEGER, timestamp TEXT, verdict TEXT,
    exit_code INTEGER, state TEXT, recorded INTEGER, git_commit TEXT, git_branch TEXT, git_dirty INTEGER, sandbox TEXT,
    profile TEXT, total INTEGER, passed INTEGER, failed INTEGER, errors INTEGER, skipped INTEGER, cancelled INTEGER,
    duration_seconds REAL, tokens INTEGER, usd REAL, rescored_from TEXT, evalctl_version TEXT, note TEXT, suite INTEGER,
    is_result INTEGER, left_out INTEGER
);
CREATE TABLE summary_rows (key INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE digest_rows (key INTEGER PRIMARY KEY, json TEXT);
-- What each eval and environment is called in the newest runs.
CREATE TABLE name_rows (eval TEXT, environment TEXT, eval_now TEXT, environment_now TEXT, PRIMARY KEY (eval, environment));
CREATE TABLE eval_rows (key INTEGER, eval TEXT, file TEXT, tags TEXT, verdict TEXT, hash TEXT, measure TEXT);
CREATE TABLE cell_rows (
    key INTEGER, eval TEXT, harness TEXT, environment TEXT, passed INTEGER, failed INTEGER, errors INTEGER,
    skipped INTEGER, pass_rate REAL, tokens REAL, usd REAL, agent_seconds REAL, tool_calls REAL, eval_hash TEXT,
    harness_hash TEXT, environment_hash TEXT, diagnostic TEXT, fingerprints TEXT, score REAL, agent TEXT, agent_version TEXT
);
CREATE TABLE comparison_rows (
    key INTEGER, eval TEXT, harness TEXT, variant TEXT, control_passed INTEGER, control_scored INTEGER,
    variant_passed INTEGER, variant_scored INTEGER, lift REAL, low REAL, high REAL, verdict TEXT, pooled INTEGER,
    diagnostic TEXT, baseline TEXT, baseline_harness TEXT, variant_harness TEXT, measure TEXT, pass_lift REAL,
    score_lift REAL, across_tasks_low REAL, across_tasks_high REAL, no_worse REAL, provisional INTEGER, expires TEXT,
    likely_chance INTEGER, in_suite INTEGER, overall INTEGER, withheld TEXT
);
CREATE TABLE attempt_rows (
    key INTEGER, attempt INTEGER, eval TEXT, case_name TEXT, harness TEXT, environment TEXT, run INTEGER, outcome TEXT,
    reason TEXT, cause TEXT, stop TEXT, retries INTEGER, served_model TEXT, input_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, output_tokens INTEGER, tokens INTEGER, usd REAL,
    judge_usd REAL, agent_seconds REAL, duration_seconds REAL, tool_calls INTEGER, files_changed INTEGER, score REAL,
    reused_from TEXT, reused_attempt INTEGER, agent TEXT, agent_version TEXT
);
CREATE TABLE check_rows (
    key INTEGER, attempt INTEGER, name TEXT, kind TEXT, turn INTEGER, outcome TEXT, message TEXT, advisory INTEGER,
    score REAL, weight REAL, veto INTEGER, credit REAL, test_list TEXT
);
-- Attempts and runs with the same results share one list, which is named by its content.
CREATE TABLE test_rows (list TEXT, name TEXT, file TEXT, outcome TEXT, message TEXT);
CREATE TABLE tool_rows (
    key INTEGER, attempt INTEGER, tool TEXT, server TEXT, calls INTEGER, errors INTEGER, result_bytes INTEGER
);
CREATE TABLE exposure_rows (
    key INTEGER, attempt INTEGER, kind TEXT, name TEXT, installed TEXT, offered TEXT, used TEXT, described TEXT
);

CREATE INDEX runs_by_origin ON run_rows (rescored_from) WHERE rescored_from IS NOT NULL;
CREATE INDEX evals_by_run ON eval_rows (key);
CREATE INDEX cells_by_run ON cell_rows (key);
CREATE INDEX comparisons_by_run ON comparison_rows (key);
CREATE INDEX attempts_by_run ON attempt_rows (key, attempt);
CREATE INDEX checks_by_attempt ON check_rows (key, attempt);
CREATE INDEX tools_by_attempt ON tool_rows (key, attempt);
CREATE INDEX exposure_by_attempt ON exposure_rows (key, attempt);
CREATE INDEX tests_by_list ON test_rows (list);

CREATE TRIGGER forget_run AFTER DELETE ON run_rows BEGIN
    DELETE FROM summary_rows WHERE key = old.key;
    DELETE FROM digest_rows WHERE key = old.key;
    DELETE FROM eval_rows WHERE key = old.key;
    DELETE FROM cell_rows WHERE key = old.key;
    DELETE FROM comparison_rows WHERE key = old.key;
    DELETE FROM attempt_rows WHERE key = old.key;
    DELETE FROM check_rows WHERE key = old.key;
    DELETE FROM tool_rows WHERE key = old.key;
    DELETE FROM exposure_rows WHERE key = old.key;
END;
