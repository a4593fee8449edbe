use std::fs;
use std::io::Write;
use std::sync::Mutex;

use jiff::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::{Attempt, Blob, FORMAT, Outcome, RunState, Verdict};

fn project() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path());
    (folder, store)
}

fn header(millisecond: i64) -> Record {
    let timestamp = Timestamp::from_millisecond(millisecond).unwrap();
    Record {
        format: FORMAT,
        run_id: Record::new_id(timestamp),
        timestamp,
        total: 4,
        ..Record::default()
    }
}

fn attempt(id: u32, retries: u32, outcome: Outcome) -> Attempt {
    Attempt {
        id,
        retries,
        outcome,
        started: Some(Timestamp::UNIX_EPOCH),
        ..Attempt::default()
    }
}

fn finished(store: &Store, millisecond: i64) -> Record {
    let record = Record {
        state: RunState::Finished,
        ..header(millisecond)
    };
    store
        .create(&record)
        .unwrap()
        .finish(&record, "summary")
        .unwrap();
    record
}

fn latest(store: &Store) -> (StoredRun, Record) {
    store.find(LATEST, &|warning| panic!("{warning}")).unwrap()
}

/// A process that another test forks can hold the lock for a moment after its owner has let go.
fn stopped(store: &Store) -> (StoredRun, Record) {
    while latest(store).0.is_running() {
        std::thread::yield_now();
    }
    latest(store)
}

fn code(error: anyhow::Error) -> Code {
    Error::from_any(&error).code
}

#[test]
fn a_run_reads_as_running_and_then_as_killed_with_what_it_saved() {
    let (_folder, store) = project();
    let writer = store.create(&header(0)).unwrap();
    writer.save_attempt(&attempt(2, 0, Outcome::Error)).unwrap();
    writer.save_attempt(&attempt(1, 0, Outcome::Fail)).unwrap();
    writer.save_attempt(&attempt(2, 1, Outcome::Pass)).unwrap();
    let (run, record) = latest(&store);
    assert_eq!(record.state, RunState::Running);
    assert_eq!(code(store.reopen(&run).unwrap_err()), Code::Record);
    assert_eq!(
        code(
            store
                .record(&run, &record, "", Keep::All, false)
                .unwrap_err()
        ),
        Code::Record
    );
    assert!(!store.remove_local(&run).unwrap());

    drop(writer);
    let (_, record) = stopped(&store);
    assert_eq!(
        (record.state, record.verdict),
        (RunState::Killed, Verdict::Error)
    );
    assert_eq!(
        (record.total, record.passed, record.failed, record.errors),
        (4, 1, 1, 0)
    );
    assert_eq!(record.retried, [attempt(2, 0, Outcome::Error)]);
}

#[test]
fn a_journal_cut_at_any_byte_keeps_whole_attempts_and_takes_more() {
    let (_folder, store) = project();
    let writer = store.create(&header(0)).unwrap();
    let journal = writer.folder().join(files::JOURNAL);
    writer.save_attempt(&attempt(1, 0, Outcome::Pass)).unwrap();
    let first = fs::read(&journal).unwrap().len();
    writer.save_attempt(&attempt(2, 0, Outcome::Pass)).unwrap();
    let whole = fs::read(&journal).unwrap();
    drop(writer);

    for cut in (first..whole.len() - 1).step_by(17) {
        fs::write(&journal, &whole[..cut]).unwrap();
        let (writer, record) = store.reopen(&stopped(&store).0).unwrap();
        assert_eq!(record.attempts.len(), 1);
        writer.save_attempt(&attempt(3, 0, Outcome::Fail)).unwrap();
        assert_eq!(
            latest(&store)
                .1
                .attempts
                .iter()
                .map(|attempt| attempt.id)
                .collect::<Vec<_>>(),
            [1, 3]
        );
    }
}

#[test]
fn a_resumed_run_that_is_killed_again_counts_each_try_once() {
    let (_folder, store) = project();
    let mut record = header(0);
    let writer = store.create(&record).unwrap();
    record.attempts = vec![attempt(1, 0, Outcome::Pass), attempt(2, 0, Outcome::Error)];
    record
        .attempts
        .iter()
        .for_each(|attempt| writer.save_attempt(attempt).unwrap());
    record.attempts.push(Attempt {
        started: None,
        ..attempt(3, 0, Outcome::Cancelled)
    });
    writer.finish(&record, "").unwrap();
    drop(writer);

    let (writer, record) = store.reopen(&stopped(&store).0).unwrap();
    writer.save_header(&record).unwrap();
    writer.save_attempt(&attempt(2, 1, Outcome::Fail)).unwrap();
    writer.save_attempt(&attempt(3, 0, Outcome::Pass)).unwrap();
    drop(writer);

    let (_, record) = stopped(&store);
    assert_eq!(
        (
            record.passed,
            record.failed,
            record.cancelled,
            record.retried.len()
        ),
        (2, 1, 0, 1)
    );
}

#[test]
fn runs_are_named_by_id_prefix_short_id_or_latest() {
    let (_folder, store) = project();
    assert_eq!(
        code(store.find(LATEST, &|_| ()).unwrap_err()),
        Code::NotFound
    );
    let in_one_second: Vec<_> = (0..6)
        .map(|millisecond| finished(&store, millisecond).run_id)
        .collect();
    let id = &in_one_second[5];

    for name in [LATEST, id, &id[..28], short_id(id)] {
        assert_eq!(&store.find(name, &|_| ()).unwrap().1.run_id, id);
    }
    assert_eq!(code(store.named("1970").unwrap_err()), Code::Usage);
    assert_eq!(code(store.named("").unwrap_err()), Code::NotFound);
}

#[test]
fn damaged_and_newer_records_warn_and_hide_no_other() {
    let (folder, store) = project();
    let good = finished(&store, 0);
    let rehearsal = Record {
        rehearsal: true,
        ..header(1000)
    };
    store
        .create(&rehearsal)
        .unwrap()
        .finish(&rehearsal, "")
        .unwrap();
    fs::create_dir(folder.path().join(".history")).unwrap();
    fs::write(
        folder.path().join(".history/2030_cut.json"),
        "{\"format\": 1, \"run",
    )
    .unwrap();
    fs::write(
        folder.path().join(".history/2031_new.json"),
        "{\"format\": 99, \"attempts\": {}}",
    )
    .unwrap();

    let warnings = Mutex::new(Vec::new());
    let warn = |warning: &str| warnings.lock().unwrap().push(warning.to_owned());
    let results: Vec<_> = store
        .results(&warn)
        .unwrap()
        .map(|(_, record)| record)
        .collect();

    assert_eq!(results, [good]);
    let warnings = warnings.into_inner().unwrap();
    assert!(
        warnings[0].contains("2031_new.json has format 99"),
        "{warnings:?}"
    );
    assert!(
        warnings[1].contains("2030_cut.json is damaged"),
        "{warnings:?}"
    );
}

#[test]
fn cleaning_spares_the_only_copy_of_a_result_unless_a_number_is_given() {
    let (_folder, store) = project();
    let only_copy = finished(&store, 0);
    let recorded = finished(&store, 1000);
    store
        .record(
            &store.named(&recorded.run_id).unwrap(),
            &recorded,
            "",
            Keep::All,
            false,
        )
        .unwrap();
    let rehearsal = Record {
        rehearsal: true,
        ..header(2000)
    };
    store
        .create(&rehearsal)
        .unwrap()
        .finish(&rehearsal, "")
        .unwrap();
    let _running = store
        .create(&Record {
            rehearsal: true,
            ..header(3000)
        })
        .unwrap();
    for second in 0..RECENT_RUNS as i64 {
        finished(&store, (10 + second) * 1000);
    }
    // A process that another test forks can hold a lock for a moment after its owner has let go.
    while store
        .runs()
        .unwrap()
        .iter()
        .filter(|run| run.is_running())
        .count()
        > 1
    {
        std::thread::yield_now();
    }
    let removable = |keep| {
        store
            .removable_runs(keep)
            .unwrap()
            .into_iter()
            .map(|run| run.id)
            .collect::<Vec<_>>()
    };

    assert_eq!(
        removable(None),
        [rehearsal.run_id.clone(), recorded.run_id.clone()]
    );
    assert_eq!(
        removable(Some(RECENT_RUNS)),
        [rehearsal.run_id, recorded.run_id, only_copy.run_id]
    );
}

/// A finished run with one attempt, whose transcript is `content`.
fn with_transcript(store: &Store, content: &str) -> (StoredRun, Record, Blob) {
    let mut record = Record {
        state: RunState::Finished,
        ..header(0)
    };
    let writer = store.create(&record).unwrap();
    let blob = writer.put(content).unwrap();
    writer.put("named by nothing").unwrap();
    writer.trace(1, "../agent.log", b"local only").unwrap();
    record.attempts.push(Attempt {
        transcript: Some(blob.clone()),
        ..attempt(1, 0, Outcome::Pass)
    });
    writer.finish(&record, "").unwrap();
    (writer.run().clone(), record, blob)
}

#[test]
fn a_recorded_run_stands_alone_and_can_be_resumed() {
    let (folder, store) = project();
    let (run, record, blob) = with_transcript(&store, "hello\r\n");
    assert_eq!(run.traces(1), ["..-agent.log"]);
    let recorded = store
        .record(&run, &record, "summary", Keep::All, false)
        .unwrap();
    fs::remove_dir_all(folder.path().join(".evalctl")).unwrap();

    let copy = folder.path().join(&recorded.folder);
    assert_eq!(
        files::names(&copy).unwrap(),
        [".gitattributes", "blobs", "summary.md"]
    );
    assert_eq!(
        files::names(&copy.join("blobs")).unwrap(),
        std::slice::from_ref(&blob.0)
    );
    let (run, read) = latest(&store);
    assert_eq!(read, record);
    assert_eq!(
        store.reopen(&run).unwrap().0.run().bytes(&blob).unwrap(),
        b"hello\r\n"
    );

    fs::File::options()
        .append(true)
        .open(copy.join("blobs").join(&blob.0))
        .unwrap()
        .write_all(b"!")
        .unwrap();
    assert!(
        run.bytes(&blob)
            .unwrap_err()
            .to_string()
            .contains("was altered")
    );
}

#[test]
fn a_credential_is_located_but_neither_repeated_nor_recorded() {
    let (folder, store) = project();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let (run, mut record, _) = with_transcript(&store, &format!("one\ntwo {token}"));
    record.attempts[0].reason = token.clone();

    let message = store
        .record(&run, &record, "", Keep::All, false)
        .unwrap_err()
        .to_string();

    assert!(
        message.contains("a GitHub token in attempt 1 transcript, line 2"),
        "{message}"
    );
    assert!(
        message.contains("a GitHub token in attempt 1 reason"),
        "{message}"
    );
    assert!(!message.contains(&token) && !folder.path().join(".history").exists());
    store.record(&run, &record, "", Keep::All, true).unwrap();
}

#[cfg(unix)]
#[test]
fn a_stored_file_cannot_lead_out_of_its_run() {
    let (folder, store) = project();
    let (run, _, blob) = with_transcript(&store, "inside");
    fs::write(folder.path().join("outside"), "outside").unwrap();
    let path = run.folders().next().unwrap().join("blobs").join(&blob.0);
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink(folder.path().join("outside"), path).unwrap();

    assert!(run.open(&blob).is_err());
    assert!(run.open(&Blob("../../../../outside".into())).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_and_time_survive_the_journal_and_the_record(reason in any::<String>(), seconds in 0.0..1e6) {
        let (_folder, store) = project();
        let mut record = header(0);
        let failed = Attempt { score: Some(0.0), ..attempt(1, 0, Outcome::Fail) };
        record.attempts.push(Attempt { reason, waiting_seconds: seconds, ..failed });
        let writer = store.create(&Record { attempts: Vec::new(), ..record.clone() }).unwrap();
        writer.save_attempt(&record.attempts[0]).unwrap();
        prop_assert_eq!(&writer.run().load().unwrap().attempts, &record.attempts);
        writer.finish(&record, "").unwrap();
        prop_assert_eq!(writer.run().load().unwrap(), record);
    }
}
