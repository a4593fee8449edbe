//! Connections over the relay's stream.

use evalctl_sandbox::{Command, Role};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Place, on, sh};

on!(every: connections_reach_the_host_and_a_stalled_one_holds_up_no_other, the_host_reaches_a_server_inside);

async fn connections_reach_the_host_and_a_stalled_one_holds_up_no_other(place: &Place) {
    let sandbox = place.start().await;
    let mut listener = sandbox.listen(0).await.unwrap();
    let client = format!(
        "python3 -c 'import socket, threading
flood = socket.create_connection((\"localhost\", {0}))
threading.Thread(target=flood.sendall, args=(bytes(50 << 20),), daemon=True).start()
talk = socket.create_connection((\"localhost\", {0}))
talk.sendall(b\"question\")
talk.shutdown(socket.SHUT_WR)
print(len(talk.makefile(\"rb\").read()))'",
        listener.port()
    );
    let host = async {
        let unread = listener.accept().await.unwrap();
        let mut talk = listener.accept().await.unwrap();
        let mut question = String::new();
        talk.read_to_string(&mut question).await.unwrap();
        talk.write_all(&vec![1; 5_000_000]).await.unwrap();
        (question, unread)
    };
    let (answer, (question, _unread)) = tokio::join!(sh(&sandbox, Role::Agent, &client), host);
    assert_eq!(
        (question.as_str(), answer.as_str()),
        ("question", "5000000")
    );
}

async fn the_host_reaches_a_server_inside(place: &Place) {
    let sandbox = place.start().await;
    let server = "import socket
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1], flush=True)
peer, _ = server.accept()
peer.sendall(peer.recv(100).upper())";
    let mut process = sandbox
        .spawn(Command::new(Role::Service, ["python3", "-c", server]))
        .await
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let port = lines.next_line().await.unwrap().unwrap().parse().unwrap();
    let mut stream = sandbox.dial(port).await.unwrap().unwrap();
    let mut answer = String::new();
    stream.write_all(b"hello").await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "HELLO");
    process.wait().await.unwrap();
    assert!(sandbox.dial(port).await.unwrap().is_err());
}
