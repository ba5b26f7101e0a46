//! The guide shows the Talos patches themselves, so that an install needs no command of ours.

use anyhow::Result;
use serde_json::Value;
use test_bed::Product;

use super::Page;

async fn printed(flags: &[&str]) -> Result<Vec<Value>> {
    let args = [&["setup", "talos", "--controllers=cloud-node,node-csr-approval"], flags].concat();
    let output = Product::new("", "")?.run(&args).await?.exited(0)?;
    Ok(serde_saphyr::from_multiple(&output.stdout)?)
}

#[tokio::test]
async fn the_guides_patches_are_those_of_setup_talos() -> Result<()> {
    let blocks = Page::read("docs/getting-started.md")?.blocks.into_iter();
    let patches = blocks.filter(|block| block.text.contains("externalCloudProvider"));
    let shown = patches.map(|block| serde_saphyr::from_multiple(&block.text));
    let shown: Vec<Vec<Value>> = shown.collect::<Result<_, _>>()?;

    let (newer, worker) = ("--talos-version=1.14", "--machine-type=worker");
    assert_eq!(shown, [printed(&[]).await?, printed(&[newer]).await?, printed(&[worker]).await?]);
    // The guide says this one in words.
    assert_eq!(shown[1][..2], printed(&[newer, worker]).await?);
    Ok(())
}
