//! Every case in `tests/data/cases.yaml`, through the real binary.

use anyhow::{Result, ensure};
use test_bed::Case;

use crate::world::World;

#[tokio::test]
async fn every_case_gives_the_expected_node() -> Result<()> {
    let cases = Case::all()?;
    assert!(!cases.is_empty());
    let mut failures = Vec::new();
    for case in &cases {
        if let Err(error) = run(case).await {
            failures.push(format!("{}: {error:#}", case.name));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

async fn run(case: &Case) -> Result<()> {
    let (mut world, name) = (World::new().await?, &case.node.name);
    world.product.configure(&case.config)?;
    let before = case.set_up(world.cluster, &world.talos).await?;

    let output = world.reconcile(&[name]).await?;
    let after = world.api.node(name).await?;
    // Frees the name for another case.
    world.api.delete(&format!("/api/v1/nodes/{name}")).await?;

    let Some(word) = &case.expect.error else {
        output.exited(0)?;
        return case.expect.check(&before, &after);
    };
    let message = format!("{}{}", output.stdout, output.stderr).to_lowercase();
    ensure!(matches!(output.code, Some(1 | 2)), "it did not fail cleanly: {output:?}");
    ensure!(message.contains(&word.to_lowercase()), "{word:?} is not in {output:?}");
    ensure!(after == before, "the Node was changed");
    Ok(())
}
