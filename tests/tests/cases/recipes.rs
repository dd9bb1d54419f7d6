//! The recipes of the manual.

use aux_test_support::lab::{Guest, Output};

/// Runs the one under `heading` as root, with `app` as its program.
pub fn run(guest: &mut Guest, heading: &str, app: &str) -> Output {
    let manual = include_str!("../../../docs/recipes.md");
    let section = manual.split_once(&format!("## {heading}\n")).unwrap().1;
    let script = section
        .split_once("```sh\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    guest.put("app", format!("#!/bin/sh\nexec {app}\n").as_bytes());
    guest.root(&format!("set -e; {script}")).ok()
}
