use serde_json::{Value as Json, json};

use super::{Verdict, validate};

fn verdict(annotations: Json, data: Json) -> Verdict {
    validate(&serde_json::from_value(json!({"metadata": {"annotations": annotations}, "data": data})).unwrap())
}

fn errors(format: &str, value: &str) -> String {
    verdict(json!({"csi-cm/validate": format!("k={format}")}), json!({"k": value})).errors.concat()
}

const NANNY: &str = "apiVersion: nannyconfig/v1alpha1\nkind: NannyConfiguration\n";

#[test]
fn each_format_takes_files_as_people_save_them() {
    for (format, value) in [
        ("json", "\u{feff}{\r\n\t\"a\": [1, 2]\r\n}\r\n"),
        ("yaml", "\u{feff}a: &x {k: 1}\r\nb:\r\n  <<: *x\r\n  a: !Ref a\r\n---\r\na: [a, a]\r\n"),
        ("yaml", ""),
        ("TOML", "\u{feff}[a]\r\nb = 1\r\n"),
        ("cex", "{\"cryptoconfigsets\": []}"),
        ("nanny", NANNY),
    ] {
        assert_eq!(errors(format, value), "", "{value}");
    }
}

#[test]
fn an_error_names_the_key_the_line_and_the_column() {
    for (format, value, place) in [
        ("json", "{\n  \"é\": 1,\n}", "line 3, column 1:"),
        ("json", "", "line 1, column 1:"),
        ("json", "{} {}", "line 1, column 4:"),
        ("yaml", "a: 1\nb: c: d\n", "line 2, column 5:"),
        ("yaml", "a:\n  b: 1\n  b: 2\n", "line 3, column 3: the key \"b\" is there twice"),
        ("yaml", "a: *missing\n", "line 1, column 4:"),
        ("toml", "a = 1\nb = \n", "line 2, column 5:"),
        ("toml", "a = 1\na = 2\n", "line 2, column 1:"),
        ("cex", "{\"cryptoconfigsets\":\n [{\"setname\": 1, \"project\": \"p\"}]}", "line 2, column 15:"),
        ("nanny", &format!("{NANNY}baseMemory: 100MB"), "line 3, column 1: baseMemory"),
    ] {
        let said = errors(format, value);
        assert!(said.starts_with(&format!("key \"k\" is not valid {format}: {place}")), "{value}: {said}");
    }
}

#[test]
fn deep_or_explosive_input_ends_without_a_crash() {
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert_eq!(errors("yaml", &format!("a0: &a0 lol\n{laughs}")), "");
    for format in ["json", "yaml", "toml", "cex", "nanny"] {
        for value in [
            "[".repeat(200_000),
            format!("a = {}", "[".repeat(200_000)).replace("a = ", ["a = ", "a: "][usize::from(format == "yaml")]),
        ] {
            assert_ne!(errors(format, &value), "", "{format}");
        }
    }
}

#[test]
fn rules_match_by_glob_also_hidden_and_binary_keys() {
    let annotations = json!({"csi-cm/validate": " *.{json,geojson} = json,\n other=yaml, "});
    let object = json!({"metadata": {"annotations": annotations}, "data": {".a.json": "{", "b.txt": "{"}, "binaryData": {"c.geojson": "ew=="}});
    let Verdict { errors, warnings } = validate(&serde_json::from_value(object).unwrap());
    assert_eq!(Vec::from_iter(errors.iter().map(|error| error.split('"').nth(1).unwrap())), [".a.json", "c.geojson"]);
    assert_eq!(warnings, ["annotation csi-cm/validate names the key \"other\", which is not there"]);
}

#[test]
fn a_malformed_or_misspelt_annotation_is_an_error_and_one_without_effect_a_warning() {
    for (name, value) in [
        ("validate", "*.yaml"),
        ("validate", "a=xml"),
        ("validate", "a/b=json"),
        ("stages", "one"),
        ("bake", "60"),
        ("history", "-1"),
        ("stage-namespaces", "a b"),
        ("promoted", "yes"),
        ("stage", "1"),
        ("Validate", "a=json"),
    ] {
        let said = verdict(json!({format!("csi-cm/{name}"): value}), json!({})).errors.concat();
        assert!(said.contains(&format!("csi-cm/{name}")), "{name}: {said}");
    }
    let said =
        verdict(json!({"csi-cm/rollout": "true", "csi-cm/bake": "1s", "csi-cm/receipts": "x", "a/b": ""}), Json::Null);
    assert_eq!((said.errors.len(), said.warnings.len()), (0, 2));
}
