//! The expected output is that of Go 1.26 with upstream's functions, without the HTML escaping.

use reconciler_model::{Platform, System};

use super::*;

fn compile(source: &str) -> Result<Template, Diagnostic> {
    Template::compile(source, &mut Reader::default()).map(|(template, _)| template)
}

fn render(source: &str) -> Result<String, RuleError> {
    let tags = [("team".into(), "a+b".into()), ("bare".into(), String::new())].into();
    let platform = Platform { hostname: "web-01".into(), spot: true, tags, ..Platform::default() };
    let system = System { serial_number: "i=7;h=a=b;flag".into(), ..System::default() };
    compile(source)
        .unwrap()
        .render(&Facts::new("node-1", &platform, &system, &Default::default()))
        .map(|(text, _)| text)
}

#[test]
fn fields_and_functions_mean_what_they_do_in_go() {
    for (source, text) in [
        ("{{ .Tags.team }}|{{ .Tags.none }}|{{ .Spot }}|{{ coalesce .Zone }}", "a+b||true|"),
        (r#"{{ index .Tags "none" | upper }}|{{ .Tags.none | default "d" }}"#, "|d"),
        ("{{ range $k, $v := .Tags }}{{ $k }}={{ $v }},{{ end }}", "bare=,team=a+b,"),
        ("{{ with $t := .Tags }}{{ .none }}{{ $t.none }}{{ $.Hostname }}{{ end }}", "web-01"),
        ("{{ .PlatformMetadataSpec.Hostname }}", "web-01"),
        (
            r#"{{ empty .Zone }} {{ empty 0 }} {{ empty .Tags }} {{ default "d" 0 }}"#,
            "true true false d",
        ),
        (r#"{{ contains "b-" .Hostname | ternary 1 2 }} {{ hasSuffix "x" .Hostname }}"#, "1 false"),
        (r#"{{ upper "éß" }} {{ lower "ΟΣİ" }} {{ trim " a\n" }}"#, "Éß οσi a"),
        (r#"{{ replace "" "-" "aé" }} {{ trimPrefix "w" "wwa" }}"#, "-a-é- wa"),
        (r#"{{ regexFind `\d+` .Hostname }}|{{ regexFindString "(x)|(w)" .Hostname 9 }}"#, "01|"),
        (r#"{{ regexFind (print "^" "w.") .Hostname }}"#, "we"),
        (r#"{{ b64enc "hi?" }} {{ b64dec "aG\nl=" }}"#, "aGk/ hi"),
        (r#"{{ getValue .SerialNumber "h" }}|{{ getValue .SerialNumber "none" }}"#, "a|"),
        (r#"{{ printf "%s-%03d" (slice .Hostname 0 3) (len .Hostname) }}"#, "web-006"),
        (r#"{{ printf "%d%%%03s|%3s|%02v" 1 "7" "7" "123" }}"#, "1%007|  7|123"),
        (r#"{{ or .Spot (b64dec "!") }} {{- /* c */ -}} !"#, "true!"),
        (r#"{{ define "a" }}{{ .Hostname }}{{ end }}{{ template "a" . }}"#, "web-01"),
    ] {
        assert_eq!(render(source).as_deref(), Ok(text), "{source}");
    }
}

#[test]
fn label_value_makes_a_valid_value_of_any_text() {
    let long = "a".repeat(62);
    for (argument, value) in [
        (r#""Standard PC (i440FX + PIIX, 1996)""#, "Standard-PC-i440FX-PIIX-1996"),
        (".NodeName", "node-1"),
        (".Zone", ""),
        (".Tags.none", ""),
        (".Spot", "true"),
        ("-7", "7"),
        (r#""Zürich""#, "Z-rich"),
        (r#""東京""#, ""),
        (&format!(r#""_{long}é{long}""#), &long),
    ] {
        assert_eq!(render(&format!("{{{{ labelValue {argument} }}}}")).as_deref(), Ok(value));
    }
    assert!(render("{{ labelValue .Tags }}").unwrap_err().to_string().contains("must be text"));
}

#[test]
fn a_mistake_is_found_at_load_even_where_it_is_never_reached() {
    for (source, words) in [
        ("{{ if false }}{{ uper .Zone }}{{ end }}", "did you mean upper?"),
        ("{{ .zone }}", "did you mean Zone?"),
        ("{{ Zone }}", "did you mean .Zone?"),
        ("{{ with .Zone }}{{ .Region }}{{ end }}", "write $."),
        ("{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}", "no variable"),
        ("{{ .Zone | trimPrefix }}", "it takes 2"),
        ("{{ .Zone .Region }}", "not a function"),
        (r#"{{ regexFind "(" .Zone }}"#, "unclosed group"),
        (r#"{{ template "a" }}"#, "not defined"),
        ("{{ break }}", "outside a range"),
        ("{{ if .Spot }}a", "pair up"),
        ("a{{ end }}b", "pair up"),
        ("a{{ else }}b", "pair up"),
        ("{{ .Zone", "bad template"),
    ] {
        let Diagnostic { message, hint } = compile(source).unwrap_err();
        assert!(format!("{message}; {hint}").contains(words), "{source}: {message}; {hint}");
    }
}

#[test]
fn what_go_panics_on_is_an_error() {
    for (source, words) in [
        (r#"{{ getValue .SerialNumber "flag" }}"#, "no '='"),
        (r#"{{ regexFindString "w" .Hostname -1 }}"#, "negative"),
        ("{{ slice .Hostname 9 }}", "out of range"),
        (r#"{{ ternary 1 2 "true" }}"#, "true or false"),
        ("{{ upper .Tags.none }}", "must be text"),
    ] {
        let error = render(source).unwrap_err().to_string();
        assert!(error.contains(words), "{source}: {error}");
    }
}

#[test]
fn time_and_size_are_limited() {
    let wide = r#"{{ $a := printf "%60000s" "" }}"#;
    for source in [
        "{{ range 999999 }}{{ range 999999 }}{{ end }}{{ end }}".to_owned(),
        r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#.to_owned(),
        r#"{{ $a := "x" }}{{ range 64 }}{{ $a = print $a $a }}{{ end }}"#.to_owned(),
        format!(r#"{{{{ printf "{}" 1 }}}}"#, "%65000[1]d".repeat(5000)),
        format!(r#"{wide}{{{{ replace " " $a $a }}}}"#),
        format!(r#"{wide}{{{{ regexReplaceAll "" (slice $a 0 200) $a }}}}"#),
        format!("{wide}{{{{ range 5 }}}}{{{{ $a }}}}{{{{ end }}}}"),
    ] {
        let error = render(&source).unwrap_err().to_string();
        assert!(error.contains("limit"), "{}: {error}", &source[..50]);
    }
}

#[test]
fn the_deepest_template_fits_the_stack() {
    let chain = |length| format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{ else if 0 }}".repeat(length));
    assert_eq!(render(&chain(MAX_ACTIONS - 2)).unwrap(), "");
    assert!(compile(&chain(MAX_ACTIONS)).is_err());
    let nested = format!("{}1{}", "(print ".repeat(97), ")".repeat(97));
    let source = format!(
        r#"{{{{ define "a" }}}}{{{{ {nested} }}}}{{{{ template "a" }}}}{{{{ end }}}}{{{{ template "a" }}}}"#
    );
    assert!(render(&source).unwrap_err().to_string().contains("limit"));
}
