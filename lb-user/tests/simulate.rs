//! `turnout simulate`, through the real binary.

use std::{
    fs,
    process::{Command, Output},
};

use serde_json::Value;

/// `keys` are those of a service, in a file that is given unless they are empty.
fn run(keys: &str, arguments: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    let head = "interface = 'eth0'\n[service.\"<web> & co\"]\nlisten = '192.0.2.1:80/udp'\n";
    fs::write(&file, format!("{head}forward = 'full-nat'\n{keys}")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_turnout"));
    command.arg("simulate").args((!keys.is_empty()).then(|| file.path())).args(arguments);
    command.output().unwrap()
}

#[track_caller]
fn printed(keys: &str, arguments: &[&str]) -> String {
    let output = run(keys, arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(keys: &str, arguments: &str) -> Value {
    let arguments: Vec<_> = arguments.split(' ').chain(["--json"]).collect();
    serde_json::from_str(&printed(keys, &arguments)).unwrap()
}

/// One figure of each row.
fn column(report: &Value, key: &str) -> Vec<f64> {
    let rows = report["schedulers"].as_array().unwrap();
    rows.iter().map(|row| row[key].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_near(got: &[f64], expected: &[f64], tolerance: f64) {
    let is_near = got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_near && got.len() == expected.len(), "{got:?}, not {expected:?}");
}

#[test]
fn modulo_moves_the_textbooks_ids() {
    for (change, moved) in [("--remove 5", 8000.0), ("--add 6", 8330.0), ("--add new", 8330.0)] {
        let report = json("", &format!("--backends 5 {change} --ids 10000 --scheduler modulo"));
        assert_eq!(column(&report, "moved"), [moved], "{change}");
    }
    // Only the ids 0 to 8 of each 90 stay.
    let report = json("", "--backends 9 --add 10 --ids 9000 --scheduler MODULO");
    assert_eq!(column(&report, "moved"), [8100.0]);
}

#[test]
fn a_fourth_node_moves_three_quarters_or_one() {
    for traffic in ["--ids 10000", "--flows 100000"] {
        let report = json("", &format!("--backends 3 {traffic} --scheduler maglev,ring,modulo"));
        let moved = column(&report, "moved_share");
        assert_near(&moved[..2], &[0.25; 2], 0.02);
        assert_near(&moved[2..], &[0.75], 0.005);
        assert_near(&column(&report, "least_share"), &[0.25; 3], 1e-9);
    }
}

#[test]
fn slots_are_split_anew_or_migrated() {
    for (change, moved) in [("--add 4", [8192.0, 4096.0]), ("--remove 1", [8192.0, 5461.0])] {
        let report = json("", &format!("--backends 3 {change} --ids 16384 --scheduler slots"));
        assert_near(&column(&report, "moved"), &moved, 1.0);
        assert_near(&column(&report, "spread"), &[1.0; 2], 1e-9);
        assert_eq!(report["schedulers"][1]["ranges"], "migrated");
    }
}

#[test]
fn a_shards_keys_go_to_its_backup_or_to_the_others() {
    let keys = "scheduler = 'slots'\nhash = { until = ' ' }\nbackends = [
        { address = '10.0.0.1:1', slots = '0-4095' }, { address = '10.0.0.1:2', slots = '4096-16383' },
        { address = '10.0.0.1:3', slots = '0-4095', backup = true }]";
    let report = json(keys, "--fail 10.0.0.1:1 --flows 100000 --scheduler slots");
    assert_near(&column(&report, "moved_share"), &[0.25], 0.01);
    assert_near(&column(&report, "spread"), &[1.5], 0.02);
    let report = json(keys, "--remove 10.0.0.1:1 --ids 16384 --scheduler slots");
    assert_eq!(column(&report, "moved"), [4096.0; 2]);
}

#[test]
fn a_failure_moves_only_that_backends_flows() {
    let report =
        json("", "--backends 5 --fail 2 --flows 100000 --scheduler maglev,ring,modulo,slots");
    assert_near(&column(&report, "moved_share"), &[0.2; 4], 0.015);
}

#[test]
fn spread_is_for_each_unit_of_weight() {
    let keys = "backends = ['10.0.0.1', { address = '10.0.0.2', name = 'b', weight = 3 }]";
    let report = json(keys, "--weight 10.0.0.2=9 --flows 100000");
    assert_eq!(report["change"]["backend"], "b");
    assert_near(&column(&report, "spread"), &[1.0; 7], 0.06);
    assert_near(&column(&report, "least_share"), &[0.15; 7], 1e-9);
    assert!(report["skipped"][0].as_str().unwrap().starts_with("slots would refuse"));
}

#[test]
fn schedulers_that_do_not_hash_have_a_spread_and_no_mapping() {
    let names = "round-robin,random,least-conn,two-choices";
    let report = json("", &format!("--backends 99 --flows 10000 --scheduler {names}"));
    let [turns, random, least, two] = column(&report, "spread")[..] else { panic!("{report}") };
    assert_near(&[turns, least], &[1.0; 2], 1e-9);
    assert!(1.0 < two && two < 1.05 && random > 1.15, "{two} {random}");
    assert!(report["schedulers"].as_array().unwrap().iter().all(|row| row["moved"].is_null()));
}

#[test]
fn below_min_up_a_backup_joins_or_else_nothing_moves() {
    for (backup, moved, is_down) in
        [("", 0.0, true), ("{ address = '10.0.0.3', backup = true }", 0.5, false)]
    {
        let keys = format!("min_up = 2\nbackends = ['10.0.0.1', '10.0.0.2', {backup}]");
        let report = json(&keys, "--fail 10.0.0.1 --ids 65537 --scheduler maglev");
        assert_near(&column(&report, "moved_share"), &[moved], 0.01);
        assert_eq!(report["schedulers"][0]["is_down"], is_down);
    }
}

#[test]
fn the_table_has_figures_bars_and_the_availability() {
    let arguments = "--backends 5 --remove 5 --ids 10000 --mttf 30d --mttr 1h";
    let text = printed("", &arguments.split(' ').collect::<Vec<_>>());
    let modulo = text.lines().find(|line| line.starts_with("modulo")).unwrap();
    let cells: Vec<_> = modulo.split_whitespace().collect();
    assert_eq!(cells[1..7], ["1.000", "1.000", "8000", "80.00%", "20.00%", &"█".repeat(16)]);
    // Each of 12.2 failures a year goes unnoticed for 3.5 s.
    assert!(text.contains("99.999865% of new flows") && text.contains("43s a year"), "{text}");
}

#[test]
fn names_in_the_plot_stay_text() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let name = "</text><script>'\"&amp;]]>\\";
    let (added, path) = (format!("{name}\u{ffff}"), plot.path().to_str().unwrap());
    printed("backends = '10.0.0.1'", &["--add", &added, "--flows", "1000", "--plot", path]);
    let svg = fs::read_to_string(path).unwrap();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let mut tags = svg.descendants().filter(|it| it.is_element()).map(|it| it.tag_name().name());
    assert!(tags.all(|tag| ["svg", "rect", "line", "text"].contains(&tag)));
    for expected in [name, "<web> & co", "two-choices", "slots, migrated"] {
        let mut texts = svg.descendants().filter_map(|node| node.text());
        assert!(texts.any(|text| text.contains(expected)), "{expected}");
    }
}

#[test]
fn bad_input_is_explained() {
    let two = "backends = ['10.0.0.1', '10.0.0.2']\n";
    let other = "[service.b]\nlisten = '192.0.2.2:80'\nforward = 'l2'\nbackends = '10.0.0.1'";
    for (keys, arguments, code, expected) in [
        (String::new(), "--backends 4097", 2, "1..=4096"),
        (String::new(), "--backends 2 --flows 100000001", 2, "1..=100000000"),
        (String::new(), "--backends 2 --fail 1 --remove 2", 2, "cannot be used with"),
        (String::new(), "--backends 2 --weight 1=65536", 2, "a weight from 0 to 65535"),
        (String::new(), "--backends 2 --mttf 1d", 2, "--mttr"),
        (String::new(), "--backends 2 --mttf 1d --mttr 0s", 2, "above zero"),
        (String::new(), "--backends 2 --scheduler fastest", 2, "two-choices"),
        (String::new(), "--backends 2 --fail 3", 1, "no backend \"3\"; the service has 1, 2"),
        (String::new(), "--backends 2 --add 2", 1, "there already"),
        (String::new(), "--backends 2 --add =1", 1, "is empty"),
        (String::new(), "--backends 4096 --add new", 1, "limit of 4096"),
        (String::new(), "--backends 1 --remove 1", 1, "list at least one"),
        (String::new(), "--backends 1 --weight 1=0", 1, "no backend would take flows"),
        (String::new(), "--backends 2 --add 3=2 --scheduler slots", 1, "no effect with slots"),
        (String::new(), "--backends 2 --ids 1 --plot /", 1, "cannot write the plot to /"),
        (two.to_owned(), "--backends 2", 2, "cannot be used with"),
        (two.to_owned(), "--service b", 1, "no service \"b\""),
        (format!("{two}{other}"), "--ids 1", 1, "--service: <web> & co, b"),
        (format!("{two}check = 'none'"), "--fail 10.0.0.1", 1, "no check would notice"),
        (format!("{two}min_up = 2"), "--remove 10.0.0.1", 1, "would always be down"),
    ] {
        let output = run(&keys, &arguments.split(' ').collect::<Vec<_>>());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && message.contains(expected),
            "{arguments}: {message}"
        );
    }
}
