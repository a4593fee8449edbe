//! What `doctor` says about an engine.

use anyhow::Result;
use indicatif::HumanBytes;

use super::build::stock_name;
use super::images::tag;
use super::{Engine, build, clean, images};
use crate::driver::Driver;
use crate::{Fact, Limits, Sweep, relay_binary};

pub(super) async fn examine(engine: &Engine) -> Result<Vec<Fact>> {
    let info = engine.info().await?;
    let version = &engine.connection.version;
    let api = version.api_version.as_deref().unwrap_or_default();
    let arch = version.arch.as_deref().unwrap_or_default();
    let mut facts = vec![Fact::fine(
        "engine",
        format!(
            "{} (API {api}) at {}",
            engine.describe(),
            engine.connection.endpoint.describe()
        ),
    )];

    let memory = info.mem_total.unwrap_or(0).try_into().unwrap_or(0);
    let size = format!("{} CPUs, {}", info.ncpu.unwrap_or(0), HumanBytes(memory));
    if memory < Limits::default().memory {
        let fix = "give the engine more memory, or lower `jobs` and `limits.memory`";
        facts.push(Fact::warning("resources", size, fix));
    } else {
        facts.push(Fact::fine("resources", size));
    }

    let cpu = if engine.is_podman() {
        None
    } else {
        info.cpu_cfs_quota
    };
    let limits = [
        ("memory", info.memory_limit),
        ("CPU", cpu),
        ("processes", info.pids_limit),
    ];
    let missing: Vec<_> = limits
        .into_iter()
        .filter(|(_, works)| *works == Some(false))
        .map(|(name, _)| name)
        .collect();
    if missing.is_empty() {
        facts.push(Fact::fine(
            "limits",
            "memory, CPU and processes can be limited",
        ));
    } else {
        let names = missing.join(", ");
        facts.push(Fact::warning(
            "limits",
            format!("the engine cannot limit {names}, so one attempt can harm the others"),
            "use cgroup v2, and for a rootless engine delegate the cpu, memory and pids \
             controllers to your user",
        ));
    }

    let stock = match images::inspect(engine, &tag(&stock_name(engine))).await? {
        Some(_) => "built".to_owned(),
        None => format!(
            "is built on first use, with the network `{}`",
            build::build_network(engine).await?
        ),
    };
    facts.push(Fact::fine("stock image", stock));
    if relay_binary::for_linux(arch).is_none() {
        facts.push(Fact::fine(
            "relay",
            format!("is built for {arch} on first use, in a Rust image"),
        ));
    }

    let images = clean::cached_images(engine).await?;
    let bytes = images.iter().map(|image| image.bytes).sum();
    facts.push(Fact::fine(
        "cached images",
        format!("{}, {}", images.len(), HumanBytes(bytes)),
    ));
    let dry_run = Sweep {
        dry_run: true,
        ..Sweep::default()
    };
    let leftovers = clean::sweep_leftovers(engine, dry_run).await?.len();
    if leftovers > 0 {
        facts.push(Fact::warning(
            "leftovers",
            format!("{leftovers} from runs that died"),
            "run `evalctl clean`",
        ));
    }
    Ok(facts)
}
