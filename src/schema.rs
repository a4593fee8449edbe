//! `evalctl schema`: prints a JSON Schema, for editors.

use anyhow::Result;
use evalctl_engine::harness;
use evalctl_record as record;
use evalctl_spec as spec;

use super::Context;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The kind of file
    #[arg(value_enum, default_value = "eval")]
    kind: Kind,
}

/// A kind of file that has a schema.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kind {
    /// *.eval.toml and *.eval.yaml
    Eval,
    /// evalctl.toml
    Config,
    /// harnesses/*.toml
    Harness,
    /// A run's record
    Record,
}

impl Kind {
    pub fn schema(self) -> serde_json::Value {
        match self {
            Self::Eval => spec::eval_schema(),
            Self::Config => spec::config_schema(),
            Self::Harness => harness::json_schema(),
            Self::Record => schemars::schema_for!(record::Record).into(),
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    context.output.print_json(&args.kind.schema())?;
    Ok(0)
}
