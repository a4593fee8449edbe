//! `evalctl studio`: serves the records as web pages, or writes them to a folder.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_report::studio;
use evalctl_report::text::size;
use tokio::net::TcpListener;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The port on 127.0.0.1; 0 takes any free one [default: 4984]
    #[arg(long)]
    port: Option<u16>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Write the pages as a static site, which works from any host or sub-path, and from disk
    Build {
        /// A new or empty folder, or that of an earlier build
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Take only the runs under .history/
        #[arg(long)]
        recorded: bool,
        #[command(flatten)]
        period: super::flags::PeriodFlags,
        /// Write it although something in a run looks like a credential
        #[arg(long)]
        allow_credentials: bool,
    },
}

const DEFAULT_PORT: u16 = 4984;

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    match (args.command, args.port) {
        (None, port) => serve(port.unwrap_or(DEFAULT_PORT), context).await?,
        (
            Some(Command::Build {
                out,
                recorded,
                period,
                allow_credentials,
            }),
            None,
        ) => build(
            &out,
            recorded,
            period.to_period()?,
            allow_credentials,
            context,
        )?,
        (Some(_), Some(_)) => {
            return Err(Error::new(Code::Usage, "--port has no effect on `studio build`").into());
        }
    }
    Ok(0)
}

async fn serve(port: u16, context: &Context) -> Result<()> {
    let store = context.store()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|error| {
            Error::new(
                Code::System,
                format!("cannot listen on 127.0.0.1:{port}: {error}"),
            )
            .hint("another studio may have that port; `--port 0` takes any free one")
        })?;
    let url = format!("http://{}/", listener.local_addr()?);
    context
        .output
        .result(&serde_json::json!({ "url": url }), || {
            format!("The studio is at {url} (Ctrl-C stops it)")
        })?;
    studio::serve(store, listener).await
}

fn build(
    out: &Path,
    recorded: bool,
    period: evalctl_record::store::Period,
    allow_credentials: bool,
    context: &Context,
) -> Result<()> {
    let built = studio::build(context.store()?, out, recorded, period, allow_credentials)?;
    for warning in &built.warnings {
        context.output.warn(warning);
    }
    context.output.result(&built, || {
        let pages = plural(built.pages, "page");
        let runs = plural(built.runs, "run");
        format!(
            "Wrote {pages} for {runs} ({}). Open {}",
            size(built.bytes),
            out.join("index.html").display()
        )
    })
}
