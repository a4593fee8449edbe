use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::relay::frame::WINDOW;
use crate::relay::message::{EndTarget, Exec};

/// Why a link with one open stream breaks when the sandbox sends `bytes`.
async fn failure_after(bytes: Vec<u8>) -> String {
    let link = Link::new(Pipes {
        reader: Box::pin(io::Cursor::new(bytes)),
        writer: Box::pin(tokio::io::sink()),
    });
    let _stream = link.open(&RelayRequest::End(EndTarget::All)).unwrap();
    link.closed().await.to_string()
}

fn encoded(frames: &[Frame<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    for frame in frames {
        frame.encode(&mut out);
    }
    out
}

#[tokio::test]
async fn a_sandbox_that_breaks_the_rules_is_cut_off() {
    let full = [Frame::Data(1, &[0; MAX_DATA]); WINDOW / MAX_DATA];
    for (bytes, reason) in [
        (encoded(&full), "its stream ended"),
        (
            [encoded(&full), encoded(&[Frame::Data(1, b"x")])].concat(),
            "more than it had credit for",
        ),
        (encoded(&[Frame::Credit(1, 1)]), "never got"),
        (encoded(&[Frame::Open(2, b"")]), "a request"),
        (vec![2, 1, 0, 0, 0, 255, 255, 255, 255], "length 4294967295"),
        (b"exec format error".to_vec(), "a frame of kind"),
    ] {
        let failure = failure_after(bytes).await;
        assert!(failure.contains(reason), "{failure}");
    }
}

#[tokio::test]
async fn a_link_is_closed_as_soon_as_its_streams_fail() {
    let (reader, _sandbox) = tokio::io::duplex(1);
    let link = Link::new(Pipes {
        reader: Box::pin(reader),
        writer: Box::pin(tokio::io::sink()),
    });
    let mut stream = link.open(&RelayRequest::End(EndTarget::All)).unwrap();
    assert!(!link.is_closed());

    // Every close begins with this step.
    link.expect_end("gone");
    assert!(stream.done().await.is_err());
    assert!(link.is_closed());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn whatever_decodes_encodes_to_the_same_bytes(
        tag in 0u8..15,
        rest in prop::collection::vec(0u8..3, 0..40),
    ) {
        let bytes = [vec![tag], rest].concat();
        if let Ok(Some((frame, size))) = Frame::decode(&bytes) {
            prop_assert_eq!(&encoded(&[frame]), &bytes[..size]);
        }
        let mut input = &bytes[..];
        if let Some(reply) = RelayReply::take(&mut input) {
            prop_assert_eq!(&reply.to_bytes(), &bytes[..bytes.len() - input.len()]);
        }
    }

    #[test]
    fn a_request_survives_the_trip_and_no_prefix_of_it_does(
        argv: Vec<String>,
        timeout_ms: Option<u64>,
        cut: usize,
    ) {
        let env = argv.iter().map(|word| (word.clone(), word.clone())).collect();
        let exec = Exec { group: 1, argv, env, cwd: "/".into(), user: None, timeout_ms };
        let request = RelayRequest::Exec(exec);
        let bytes = request.to_bytes();
        prop_assert_eq!(RelayRequest::from_bytes(&bytes).ok(), Some(request));
        prop_assert!(RelayRequest::from_bytes(&bytes[..cut % bytes.len()]).is_err());
    }
}
