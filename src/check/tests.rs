use super::*;

const CRON_JOB: &str = "kind: CronJob
metadata: {name: nightly, namespace: shop}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: clerk
          containers:
            - volumeMounts: [{name: v, mountPath: /v}]
          volumes:
            - {name: other, csi: {driver: secrets-store.csi.k8s.io, volumeAttributes: {any: thing}}}
            - name: v
              csi:
                driver: csi-cm
                volumeAttributes:
                  configMap: site
                  keepCurrentAlways: 'true'
";

fn findings(content: impl Into<Vec<u8>>) -> Vec<String> {
    let mut report = Report::new("default".into(), 64 << 20);
    report.add_file("f", Ok(content.into()));
    report.findings.iter().map(ToString::to_string).collect()
}

#[test]
fn each_mistake_is_named_with_its_object_and_volume() {
    assert_eq!(findings(CRON_JOB), [""; 0]);
    let commits = "site\n                  commitChangesOn: modify\n                  conflictPolicy: merge";
    let (atomic, by_sub_path) = (("site", "site\n                  updateMode: atomic"), ("/v}", "/v, subPath: a}"));
    for (changes, expected) in [
        (&[("'true'", "true")][..], "error: the value of \"keepCurrentAlways\" is not a string; put it in quotes"),
        (&[("'true'", "yes")], "error: the value of \"keepCurrentAlways\" is not a string"),
        (&[("configMap", "configmap")], "error: unknown attribute \"configmap\"; the nearest valid name is configMap"),
        (&[("  keepCurrentAlways", "keepCurrentAlways")], "error: csi has no field \"keepCurrentAlways\""),
        (&[("csi-cm", "CSI_cm")], "error: there is no driver \"CSI_cm\"; write csi-cm"),
        (&[("csi-cm", "csi-cm.warm-metal.tech"), ("keepCurrentAlways", "keep")], "warning: unknown attribute \"keep\""),
        (&[atomic, by_sub_path], "error: a container mounts this volume with its own subPath"),
        (
            &[("site", "site\n                  subPath: a"), by_sub_path],
            "error: the attribute subPath makes the volume one file",
        ),
        (&[("{name: v,", "{name: w,")], "warning: no container mounts it"),
        (&[("site", commits), ("/v}", "/v, readOnly: true}")], "warning: every container mounts it readOnly"),
        (&[("site", commits)], "note: it needs a grant, such as: csi-cm share site -n shop --with shop/clerk --write"),
    ] {
        let found = findings(changes.iter().fold(CRON_JOB.to_owned(), |text, (from, to)| text.replace(from, to)));
        assert!(found[0].starts_with(&format!("f: CronJob/nightly: volume \"v\": {expected}")), "{found:?}");
    }
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let yaml = CRON_JOB.replace("configMap", "configmap");
    let json = serde_saphyr::from_str::<Json>(&yaml).unwrap().to_string();
    let utf16: Vec<u8> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!("---\n# nothing\n---\nkind: Service\n---\n{yaml}---\n"),
        format!("{{\"kind\": \"Service\"}}\n{json}"),
        format!("{{\"kind\": \"List\", \"metadata\": {{}}, \"items\": [{json}]}}"),
    ];
    assert_eq!(findings(yaml.clone()).len(), 1);
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(findings(form), findings(yaml.clone()));
    }
}

#[test]
fn what_is_no_manifest_is_refused_without_quoting_it() {
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (content, expected) in [
        (b"password: hunter2\n  bad: [".to_vec(), "not valid YAML"),
        (format!("a0: &a0 x\n{laughs}").into(), "not valid YAML"),
        ("[".repeat(100_000).into(), "not valid YAML"),
        (b"a: \xe9".to_vec(), "save it as UTF-8"),
        (Vec::new(), "there is no object"),
        (vec![b' '; (16 << 20) + 1], "larger than 16 MiB"),
    ] {
        let found = findings(content).concat();
        assert!(found.contains(expected) && !found.contains("hunter2"), "{found}");
    }
}

#[test]
fn a_label_or_a_list_that_would_do_nothing_is_named() {
    for (metadata, words) in [
        ("labels: {csi-cm/adopt: 'true'}", "write enabled, all or disabled"),
        ("labels: {csi-cm/stages: '1'}", "make it an annotation"),
        ("annotations: {csi-cm/rollout: secret/db}", "secret:NAME"),
    ] {
        let mut report = Report::new("n".into(), 1 << 20);
        let manifest =
            format!("{{kind: Deployment, metadata: {{name: w, {metadata}}}, spec: {{template: {{spec: {{}}}}}}}}");
        report.add_file("f", Ok(manifest.into()));
        assert!(matches!(&report.findings[..], [only] if only.message.contains(words)), "{:?}", report.findings);
    }
}
