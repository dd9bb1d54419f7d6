//! `aux-linux plan`, as people type it.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::aux_linux;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// Leaves nothing to be read from the machine that runs the test.
const BOARD: &str = "--page-size 4K --mlock-kb 516 --cpus 8 --memlock 64M";

/// The exit status, standard output and standard error.
fn plan(args: &str) -> (i32, String, String) {
    let output = aux_linux()
        .arg("plan")
        .args(args.split_whitespace())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn report(args: &str) -> Value {
    let (status, stdout, stderr) = plan(&format!("--json {args}"));
    assert_eq!(stderr, "", "{args}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(status, if report["fits"] == true { 0 } else { 1 });
    report
}

#[track_caller]
fn assert_fields(report: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(report.get(key), Some(value), "{key} in {report:#}");
    }
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

#[test]
fn this_machine_is_read_without_a_pmu() {
    let report = report("");
    let page = rustix::param::page_size() as u64;
    assert_fields(
        &report,
        json!({"version": 1, "fits": true, "page_bytes": page}),
    );
    let number = |key: &str| report[key].as_u64().unwrap();
    assert!(number("cpus") >= std::thread::available_parallelism().unwrap().get() as u64);
    assert_eq!(
        number("locked_bytes"),
        number("cpus") * (page + number("data_bytes") + number("aux_bytes"))
    );
}

#[test]
fn a_plan_that_fits_gives_each_figure() {
    let expected = json!({
        "fits": true, "limit": null, "rings": 8, "data_bytes": 4 * MIB, "aux_bytes": 4 * MIB,
        "watermark_bytes": MIB, "locked_bytes": 8 * 2049 * 4096, "max_aux_bytes": 4 * MIB,
        "allowance_bytes": 8 * 516 * KIB, "spill_bytes": 60 * MIB, "allocation_order": 8,
    });
    assert_fields(
        &report(&format!("{BOARD} --pmu intel_pt -m 4M,4M")),
        expected,
    );
}

#[test]
fn a_refusal_names_the_limit_and_each_remedy_works() {
    let (status, table, _) = plan(&format!("{BOARD} -m 4M,8M"));
    assert_eq!(status, 1);
    let remedies = [
        "ulimit -l 94208",
        "perf_event_mlock_kb=4100",
        "CAP_IPC_LOCK",
        "the largest that fits is -m 4M,4M",
    ];
    assert_mentions(&table, &["does not fit", "RLIMIT_MEMLOCK of 64 MiB"]);
    assert_mentions(&table, &remedies);
    let expected = json!({
        "limit": "memlock", "needed_memlock_bytes": 92 * MIB, "needed_mlock_kb": 4100,
        "max_aux_bytes": 4 * MIB,
    });
    assert_fields(&report(&format!("{BOARD} -m 4M,8M")), expected);

    for (kb, memlock, fits) in [
        (516, "94208K", true),
        (516, "94207K", false),
        (4100, "64M", true),
        (4099, "64M", false),
        (0, "unlimited", true),
    ] {
        let args = format!("--page-size 4K --cpus 8 -m 4M,8M --mlock-kb {kb} --memlock {memlock}");
        assert_eq!(report(&args)["fits"], fits, "{args}");
    }
}

#[test]
fn sizes_are_taken_as_perf_takes_them() {
    for (sizes, data, aux) in [
        ("-m,128K", 256 * KIB, 128 * KIB),
        ("-m ,8", 256 * KIB, 32 * KIB),
        ("-m 16", 64 * KIB, 4 * MIB),
        ("-m1024,1024", 4 * MIB, 4 * MIB),
        ("--mmap-pages=64kb,1MiB", 64 * KIB, MIB),
        ("-m 8192B,0.5m", 8 * KIB, 512 * KIB),
    ] {
        assert_fields(
            &report(&format!("{BOARD} {sizes}")),
            json!({"data_bytes": data, "aux_bytes": aux, "notes": []}),
        );
    }
}

#[test]
fn a_size_that_is_no_power_of_two_is_rounded_up_and_said() {
    let (status, table, _) = plan(&format!("{BOARD} -m 5,3M"));
    assert_eq!(status, 0);
    assert_mentions(
        &table,
        &[
            "data ring up from 5 pages to 32 KiB",
            "AUX ring up from 3 MiB to 4 MiB",
        ],
    );
}

#[test]
fn another_page_size_brings_its_own_default_allowance() {
    let (page, kb) = if rustix::param::page_size() == 65536 {
        ("16K", 528)
    } else {
        ("65536", 576)
    };
    let report = report(&format!(
        "--page-size {page} --cpus 1 --memlock 0 --pmu arm_spe_0"
    ));
    assert_fields(
        &report,
        json!({"fits": true, "pmu": "spe", "mlock_kb": kb, "aux_bytes": 256 * KIB}),
    );
}

#[test]
fn the_allocators_limits_hold_for_a_privileged_user_too() {
    let huge = |args: &str| report(&format!("--cpus 1 --memlock unlimited --pmu trbe {args}"));
    let saturated = json!({"fits": true, "watermark_bytes": 2048 * MIB});
    assert_fields(&huge("--page-size 64K -m ,16G"), saturated.clone());
    assert_fields(&huge("--page-size 64K -m ,16G --watermark 1/2"), saturated);
    assert_fields(
        &huge("--page-size 4K -m ,16G"),
        json!({"limit": "max_aux", "max_aux_bytes": 2048 * MIB}),
    );
    assert_fields(
        &huge("--page-size 64K -m 2G,1M"),
        json!({"limit": "max_data", "max_aux_bytes": 0}),
    );
    assert_fields(
        &report("--cpus 1 --memlock unlimited --pmu spe --page-size 64K -m ,64K"),
        json!({"limit": "min_aux"}),
    );
}

#[test]
fn a_watermark_under_the_drivers_floor_is_raised_and_so_is_a_ring_too_small_for_it() {
    for (args, aux, watermark, raised) in [
        (
            "--pmu intel_pt -m ,64K --watermark 1K",
            64,
            4,
            "watermark from 1 KiB to 4 KiB",
        ),
        (
            "--pmu trbe -m ,64K --watermark 4K",
            64,
            8,
            "watermark from 4 KiB to 8 KiB",
        ),
        (
            "--pmu trbe -m ,16K",
            32,
            8,
            "AUX ring from 16 KiB to 32 KiB",
        ),
        ("--pmu trbe -m ,1", 32, 8, "AUX ring from 4 KiB to 32 KiB"),
        ("--pmu trbe -m ,32K", 32, 8, ""),
        ("--pmu spe -m ,16K --watermark 1K", 16, 1, ""),
    ] {
        let report = report(&format!("{BOARD} {args} --rate 1M --latency 1ms"));
        assert_fields(
            &report,
            json!({"fits": true, "aux_bytes": aux * KIB, "watermark_bytes": watermark * KIB}),
        );
        let notes = report["notes"].to_string();
        assert_mentions(&notes, &[raised]);
        assert_eq!(notes == "[]", raised.is_empty(), "{args}: {notes}");
    }
    let small = report(&format!(
        "{BOARD} --pmu trbe -m ,32K --rate 1M --latency 1ms"
    ));
    assert_eq!(small["needed_aux_bytes"], 32 * KIB);
    assert_eq!(small["predictions"].as_array().unwrap().len(), 2);
}

#[test]
fn allocation_order_and_interrupt_interval_are_shown_for_each_sink() {
    let phone = |args: &str| format!("{BOARD} --rings 1 -m ,8M --rate 100M {args}");
    let cases = [
        ("--pmu trbe", 9, json!(20_000_000)),
        ("--pmu trbe --watermark 8K", 1, json!(78_125)),
        ("--pmu spe --watermark 4K", 0, json!(39_062)),
        ("--pmu etr", 3, Value::Null),
    ];
    for (args, order, interval) in cases {
        assert_fields(
            &report(&phone(args)),
            json!({"allocation_order": order, "interrupt_interval_ns": interval}),
        );
    }
    assert_mentions(
        &plan(&phone("--pmu trbe")).1,
        &["order 9", "every 20 ms; each can leave a gap"],
    );
}

#[test]
fn loss_is_predicted_at_three_watermarks() {
    let args = format!("{BOARD} --pmu intel_pt -m ,4M --rate 200MB/s --latency 12ms");
    let report = report(&args);
    assert_fields(
        &report,
        json!({"tolerated_latency_ns": 10_000_000, "needed_aux_bytes": 8 * MIB}),
    );
    let predictions = report["predictions"].as_array().unwrap();
    let lossy: Vec<_> = predictions
        .iter()
        .map(|row| {
            (
                row["watermark_bytes"].as_u64().unwrap(),
                row["lost_bytes"] != 0,
            )
        })
        .collect();
    assert_eq!(lossy, [(2 * MIB, true), (MIB, true), (MIB / 2, false)]);
    assert_mentions(
        &plan(&args).1,
        &["predicted loss", "1/2", "1/8", "none", "AUX needed"],
    );
}

#[test]
fn a_watermark_is_a_size_or_a_share_and_a_hopeless_one_is_said() {
    for (watermark, hopeless) in [
        ("8K", false),
        ("8192", false),
        ("1/4", false),
        ("25%", false),
        ("1/3", false),
        ("1/2", true),
    ] {
        let report = report(&format!(
            "{BOARD} --pmu intel_pt -m ,8 --watermark {watermark}"
        ));
        assert_eq!(
            report["notes"].to_string().contains("8 KiB avoids that"),
            hopeless,
            "{watermark}"
        );
        assert_eq!(
            report["watermark_bytes"] == 8 * KIB,
            !hopeless,
            "{watermark}"
        );
    }
}

#[test]
fn nonsense_is_refused_by_name() {
    for (args, phrases) in [
        ("--cpus 0", ["--cpus", "'0'"]),
        ("--cpus -4", ["--cpus", "'-4'"]),
        ("--cpus 1000000", ["--cpus", "8192"]),
        ("--rings 0", ["--rings", "'0'"]),
        ("--page-size 3000", ["--page-size", "4K, 16K or 64K"]),
        ("--page-size 16G", ["--page-size", "huge pages"]),
        ("--mlock-kb 99999999999", ["--mlock-kb", "2147483647"]),
        ("--memlock lots", ["--memlock", "not a size"]),
        ("--pmu cs_etm", ["--pmu", "trbe or etr"]),
        ("--pmu cycles", ["--pmu", "intel_pt, trbe, etr and spe"]),
        ("-m ,99999999999999999999G", ["--mmap-pages", "too large"]),
        ("-m ,18446744073709551615", ["AUX ring", "too large"]),
        ("-m 0,8", ["data ring", "0 pages"]),
        ("-m 4M,4M,4M", ["--mmap-pages", "is not [DATA][,AUX]"]),
        ("-m ,", ["--mmap-pages", "is not [DATA][,AUX]"]),
        ("-m 1.5,4X", ["--mmap-pages", "whole pages"]),
        ("--rate 0", ["--rate", "above 0"]),
        ("--rate 800Mbps", ["--rate", "not a size"]),
        ("--latency -1", ["--latency", "not a time"]),
        ("--watermark 0", ["watermark", "0 B"]),
        ("--watermark 1/0", ["watermark", "1/4"]),
        ("-m ,64K --watermark 1M", ["watermark of 1 MiB", "64 KiB"]),
    ] {
        let (status, stdout, stderr) = plan(args);
        assert_eq!((status, stdout.as_str()), (2, ""), "{args}: {stderr}");
        assert_mentions(&stderr, &phrases);
    }
}

#[test]
fn the_largest_accepted_values_overflow_nothing() {
    let machine = "--cpus 8192 --rings 32768 --mlock-kb 2147483647 --memlock 15E";
    for pmu in ["intel_pt", "etr"] {
        for load in [
            "--rate 15E --latency 5000000h",
            "--rate 1 --latency 5000000h",
            "--latency 1ns",
        ] {
            let (status, table, stderr) =
                plan(&format!("--pmu {pmu} {machine} -m 256T,256T {load}"));
            assert_eq!((status, stderr.as_str()), (1, ""));
            assert_mentions(&table, &["256 TiB is too large"]);
        }
    }
}

#[test]
fn a_closed_output_is_no_failure_but_a_full_one_is() {
    let run = |stdout: Stdio| {
        aux_linux()
            .arg("plan")
            .args(BOARD.split(' '))
            .stdout(stdout)
            .output()
            .unwrap()
    };
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = run(writer.into());
    assert!(
        closed.status.success() && closed.stderr.is_empty(),
        "{closed:?}"
    );
    let full = run(std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap()
        .into());
    assert_eq!(full.status.code(), Some(125));
    assert_mentions(
        &String::from_utf8_lossy(&full.stderr),
        &["cannot write to standard output"],
    );
}
