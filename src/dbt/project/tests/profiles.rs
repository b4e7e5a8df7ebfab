use super::*;

const PROFILES: &str = "
p:
  target: \"{{ env_var('TARGET', 'snow') }}\"
  outputs:
    snow: {type: snowflake, database: d, schema: s, threads: \"{{ '3' | as_number }}\", password: \"{{ env_var('UNSET') }}\"}
    duck: {type: duckdb, path: out/shop.duckdb}
    memory: {type: duckdb, path: ':memory:'}
    token: {type: duckdb, path: \"md:shop?token={{ env_var('DBT_ENV_SECRET_KEY') }}\"}
    own: {type: incx, dialect: duckdb, lake: 's3://bucket/lake'}
    near: {type: incx, lake: data}
    leak: {type: snowflake, schema: \"{{ env_var('DBT_ENV_SECRET_KEY') }}\", password: hunter2}
    pg: {type: postgres, password: hunter2}
";

fn target(files: Files, name: Option<&str>) -> Result<String> {
    let project = load_with(files, ProjectOptions { target: name.map(str::to_owned), ..ProjectOptions::default() })?;
    let target = project.target();
    let lake = target.lake.replace(target.root.to_str().unwrap(), ".");
    Ok(format!("{} {} {}.{} {:?} {lake}", target.name, target.dialect, target.database, target.schema, target.threads))
}

#[test]
fn a_target_gives_dialect_names_and_lake() {
    assert_eq!(target(&[], None).unwrap(), "default snowflake lake.main None ./lake");
    for (name, expected) in [
        (None, "snow snowflake d.s Some(3) ./lake"),
        (Some("duck"), "duck duckdb shop.main None ./lake"),
        (Some("memory"), "memory duckdb lake.main None ./lake"),
        (Some("token"), "token duckdb shop.main None ./lake"),
        (Some("own"), "own duckdb lake.main None s3://bucket/lake"),
        (Some("near"), "near snowflake lake.main None ./data"),
    ] {
        assert_eq!(target(&[("profiles.yml", PROFILES)], name).unwrap(), expected);
    }
}

#[test]
fn a_bad_target_is_named_and_shows_no_secret() {
    for (profiles, name, words) in [
        (PROFILES, "prod", &["no target `prod`", "`duck`"][..]),
        (PROFILES, "pg", &["`postgres`", "profiles.yml:12"]),
        (PROFILES, "leak", &["is a secret", "profiles.yml:11"]),
        ("q: {password: hunter2}", "dev", &["no profile `p`", "`q`"]),
        ("p: {password: *hunter2}", "dev", &["invalid YAML", "profiles.yml:1"]),
    ] {
        let error = target(&[("profiles.yml", profiles)], Some(name)).unwrap_err();
        assert_says(&error, words);
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    assert_says(&target(&[], Some("prod")).unwrap_err(), &["no profile to define target `prod`"]);
}
