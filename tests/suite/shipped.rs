//! The examples, the schema and the manual page stay in step with the program.
//!
//! `UPDATE_GENERATED=1 cargo test shipped` rewrites the generated files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use arius_run::manifest::Manifest;
use serde_json::Value;

use crate::support::sandbox::{RunOutput, Sandbox};
use crate::support::tree::Tree;

fn shipped(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn assert_is_generated(file: &str, command: &str) {
    let generated = Sandbox::new().run(command).ok().stdout;
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(shipped(file), &generated).unwrap();
    }
    assert!(fs::read_to_string(shipped(file)).unwrap() == generated, "{file} is stale; run with UPDATE_GENERATED=1");
}

fn schema() -> Value {
    arius_run::manifest::schema().to_value()
}

#[test]
fn the_schema_is_that_of_the_types() {
    assert_is_generated("schemas/manifest.schema.json", "schema");
}

#[test]
fn the_manual_page_is_that_of_the_arguments() {
    assert_is_generated("docs/arius-run.1", "man");
}

/// Whether a value fits the part of JSON Schema that a manifest's shape depends on.
fn fits(value: &Value, shape: &Value, root: &Value) -> bool {
    let list = |key: &str| shape[key].as_array().cloned();
    if let Some(pointer) = shape["$ref"].as_str() {
        return fits(value, root.pointer(&pointer[1..]).unwrap(), root);
    }
    if let Some(choices) = list("anyOf") {
        return choices.iter().any(|choice| fits(value, choice, root));
    }
    let (kind, parts_fit) = match value {
        Value::Object(table) => {
            let shape_of = |key: &String| shape["properties"].get(key).unwrap_or(&shape["additionalProperties"]);
            let is_whole = list("required").iter().flatten().all(|key| table.contains_key(key.as_str().unwrap()));
            ("object", is_whole && table.iter().all(|(key, value)| fits(value, shape_of(key), root)))
        }
        Value::Array(items) => ("array", items.iter().all(|item| fits(item, &shape["items"], root))),
        Value::String(_) => ("string", list("enum").is_none_or(|words| words.contains(value))),
        Value::Bool(_) => ("boolean", true),
        _ => ("integer", true),
    };
    parts_fit && list("type").unwrap_or_else(|| vec![shape["type"].clone()]).contains(&kind.into())
}

#[test]
fn every_example_is_valid_and_fits_the_schema() {
    let sandbox = Sandbox::new();
    let schema = schema();
    let fits_schema = |text: &str| fits(&toml::from_str(text).unwrap(), &schema, &schema);
    let mut examples: Vec<_> = shipped("examples").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    examples.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    assert_eq!(examples.len(), 4);
    examples.push(shipped("examples/container/plan.toml"));
    for example in examples {
        RunOutput::of(sandbox.command("validate").arg(&example)).ok();
        let text = fs::read_to_string(&example).unwrap();
        assert!(fits_schema(&text), "{example:?}");
        assert!(!fits_schema(&text.replace("\nsource =", "\nsauce =")));
    }
}

#[test]
fn every_manifest_snippet_of_the_manual_is_valid() {
    const REPOSITORY: &str = "[repository.azure]\naccount = 'abc'\ncontainer = 'abc'\nkey = 'k'\npassphrase = 'p'";
    const JOB: &str = "[job.j]\nsource = 'source'\nrepository = 'azure'";
    let sandbox = Sandbox::new();
    let mut snippets = 0;
    let pages = shipped("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([shipped("README.md")]);
    for page in pages.filter(|page| page.is_file()) {
        for block in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let snippet = block.split("```").next().unwrap();
            // A whole manifest, or lines of a repository, or lines of a job.
            let manifests = ["".into(), REPOSITORY.into(), format!("{REPOSITORY}\n{JOB}")]
                .map(|before| Manifest::parse(&format!("{before}\n{snippet}"), &sandbox.path("plan.toml")));
            assert!(manifests.iter().any(Result::is_ok), "{page:?}:\n{snippet}{manifests:#?}");
            snippets += 1;
        }
    }
    assert!(snippets >= 10);
}

#[test]
fn the_first_example_runs_with_no_set_up_and_again_after_a_fresh_start() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("examples")).unwrap();
    let originals = ["examples/local.toml", "examples/sample"].map(shipped);
    RunOutput::of(Command::new("cp").arg("-r").args(originals).arg(sandbox.path("examples"))).ok();
    sandbox.run("examples/local.toml").ok().says("4 files").says("key export examples/local.toml");
    sandbox.run("ls examples/local.toml").ok().says("recipes/tomato soup.md");
    sandbox.run("restore examples/local.toml --to examples/restored").ok();
    Tree::read(&sandbox.path("examples/sample")).assert_equals(&Tree::read(&sandbox.path("examples/restored")));

    let ignored = fs::read_to_string(shipped("examples/.gitignore")).unwrap();
    for name in sandbox.path("examples").read_dir().unwrap().map(|entry| entry.unwrap().file_name()) {
        let name = name.to_str().unwrap();
        assert!(["local.toml", "sample"].contains(&name) || ignored.contains(&format!("/{name}\n")), "{name}");
    }
    for folder in ["examples/vault", "examples/state"] {
        fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    sandbox.run("examples/local.toml").ok().says("stored 3 new files");
}

#[test]
fn the_reference_names_every_key() {
    let page = fs::read_to_string(shipped("docs/manifest.md")).unwrap();
    let schema = schema();
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for key in tables.filter_map(|table| table["properties"].as_object()).flat_map(|keys| keys.keys()) {
        assert!(page.contains(&format!("`{key}`")), "docs/manifest.md lacks `{key}`");
    }
}

#[test]
fn the_reference_names_every_command_and_flag() {
    let page = fs::read_to_string(shipped("docs/commands.md")).unwrap();
    let manual = Sandbox::new().run("man").ok().stdout.replace("\\-", "-");
    let commands = manual.lines().filter_map(|line| line.strip_prefix(".SS \"arius-run ")?.split([' ', '"']).next());
    let flags = manual.split(|each: char| !each.is_ascii_lowercase() && each != '-').filter(|w| w.starts_with("--"));
    let words: Vec<_> = commands.map(|command| format!("`{command}")).chain(flags.map(String::from)).collect();
    assert!(words.len() > 50, "{words:?}");
    for word in &words {
        assert!(page.contains(word), "docs/commands.md lacks {word}");
    }
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        Sandbox::new().run(&format!("completions {shell}")).ok().says("snapshots").says("allow-shrink");
    }
}
