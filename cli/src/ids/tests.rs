use super::*;

fn column(name: &str) -> Format {
    Format {
        column: Some(Column::parse(name).unwrap()),
        ..Format::default()
    }
}

fn ids(input: impl AsRef<[u8]>, format: &Format) -> Result<String, String> {
    let mut found = Vec::new();
    let outcome = read(input.as_ref(), format, |item| {
        if let Item::Id(id) = item {
            found.push(crate::text::printable(id));
        }
        Ok(())
    });
    outcome.map_err(|error| format!("{error:#}"))?;
    Ok(found.join(" "))
}

#[test]
fn a_list_gives_the_same_ids_however_it_was_saved() {
    let utf16 = "\u{feff}7\r\n007\r\né\r\n".encode_utf16();
    let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
    assert_eq!(ids(utf16, &Format::default()).unwrap(), "7 007 é");
    for input in [
        "7\n007\né",
        "\u{feff}7\r\n007\r\né\r\n",
        "7\r007\ré\r",
        "\n\n7\n  \n007\n\né\n\n",
        "\"7\"\n'007'\n \"é\" \n",
        " 7\t\n007\u{a0}\n\u{feff}é\n",
        "product_id\n7\n007\né\n",
    ] {
        assert_eq!(
            ids(input, &Format::default()).unwrap(),
            "7 007 é",
            "{input:?}"
        );
    }
}

#[test]
fn a_named_column_is_found_whatever_the_separator_and_the_rows_above() {
    for input in [
        "name,id\nnail,1\n\"bolt, big\",2\n",
        "name;ID\r\nnail;1\r\n;\r\nbolt, big;2\r\n",
        "name\tid\n5\" nail\t1\nbolt\t2\n",
        "Products, 2026\n\nname, \"Id\"\nnail, \"1\"\nbolt, 2\n",
        "sep=;\nid;name\n1;\"two\nlines\"\n2\n",
        "id\n1\n2\n",
    ] {
        assert_eq!(ids(input, &column("id")).unwrap(), "1 2", "{input:?}");
    }
}

#[test]
fn a_numbered_column_keeps_the_first_row_unless_it_is_a_header() {
    assert_eq!(ids("a;1\nb, c;2\n", &column("2")).unwrap(), "1 2");
    let format = Format {
        header: true,
        ..column("2")
    };
    assert_eq!(ids("name\tsku\nb\t2\n", &format).unwrap(), "2");
}

#[test]
fn ordinary_ids_pass_as_lines_and_as_cells() {
    let ordinary = [
        "o'brien+shop@example.org",
        "AB-12/3.5",
        "1.10",
        "192.168.100.200",
        "12e34",
        "#1",
        "0b9e6a1c-5f0e-4c57-9d0e-3a1f6c2b7d88",
        "/search?q=1",
        "/app.js?v2",
        "https://example.org/login?next=/cart?step=2",
        r"CORP\alice",
        "New York",
        "nail 5\"",
        "苹果（红）",
        "商品：一，二",
        "می\u{200c}خواهم",
        "1",
        "2",
        "3",
        "4",
    ];
    let expected = ordinary.map(crate::text::printable).join(" ");
    assert_eq!(
        ids(ordinary.join("\n"), &Format::default()).unwrap(),
        expected
    );
    let rows = ordinary.map(|id| format!("x,\"{}\"\r\n", id.replace('"', "\"\"")));
    assert_eq!(ids(rows.concat(), &column("2")).unwrap(), expected);
    assert_eq!(
        ids("1\n2\n3\n4\n5\nA6\n", &Format::default()).unwrap(),
        "1 2 3 4 5 A6"
    );
}

#[test]
fn a_backslash_is_kept_where_it_cannot_be_an_escape() {
    for lines in [
        &[r"C:\temp\new", r"D:\", r"\\nas\files", r"CORP\bob"][..],
        &[r"CORP\tom", r"CORP\alice", r"\\nas\temp"],
    ] {
        let expected: Vec<String> = lines.iter().map(crate::text::printable).collect();
        for format in [Format::default(), column("1")] {
            assert_eq!(ids(lines.join("\n"), &format), Ok(expected.join(" ")));
        }
    }
}

#[test]
fn quoted_cells_may_hold_separators_and_line_breaks() {
    let table = "id,text\r\n\"Smith, J\",\"In\r\nred,blue\r\n\"\"5\"\",6\"\r\nauth0|7,\r\n";
    assert_eq!(ids(table, &column("id")).unwrap(), "Smith, J auth0|7");
    assert_eq!(
        ids("\"Smith, J\"\n", &Format::default()).unwrap(),
        "Smith, J"
    );
}

#[test]
fn a_line_that_could_be_misread_is_refused_with_its_number() {
    for (line, cause) in [
        ("2,nail", "has a separator"),
        ("\"2\",\"nail\"", "has a separator"),
        ("\"2;nail\"", "has a separator"),
        ("2 nail", "has a separator"),
        ("1001.0", "looks like a number"),
        ("1.2E+11", "looks like a number"),
        ("1.234.567", "looks like a number"),
        ("\"1,001\"", "looks like a number"),
        ("１２", "looks like a number"),
        ("=\"007\"", "has a stray quote"),
        ("\"", "has a stray quote"),
        (r#""""a""""#, "has a stray quote"),
        ("??7", "may have lost characters"),
        ("A?", "may have lost characters"),
        ("/wiki/?", "may have lost characters"),
        ("/wiki/Wa??sa", "may have lost characters"),
        (r"C:\\temp", "add --escaped"),
        (r"CORP\tom", "add --escaped"),
        ("/search?q=?", "may have lost characters"),
        ("caf\u{fffd}", "may have lost characters"),
        (r"CORP\\alice", "add --escaped"),
        (r"\N", "add --escaped"),
        (r"cut\", "add --escaped"),
        ("1\u{200b}", "has an invisible"),
        ("1\x002\0", "has an invisible"),
    ] {
        for above in ["1\n\n", "1\r\n\r\n", "1\r2\r"] {
            let error = ids(format!("{above}{line}"), &Format::default()).unwrap_err();
            assert!(
                error.starts_with("line 3: ") && error.contains(cause),
                "{error}"
            );
        }
    }
    let error = ids(b"caf\xe9\n", &Format::default()).unwrap_err();
    assert!(error.starts_with(r"line 1: 'caf\xe9' is not UTF-8"));
}

#[test]
fn a_table_that_could_be_misread_is_refused() {
    for (input, name, start) in [
        (
            "name,id\nbolt, big,2\n",
            "id",
            "line 2: the row has 3 columns",
        ),
        (
            "name,id\nnail,1\nbolt\n",
            "id",
            "line 3: the row has no column 2",
        ),
        (
            "id,x\n\"1\n2\",3\n",
            "id",
            "line 2: the id has a line break",
        ),
        (
            "id,x\n\"\"\"a\"\"\",1\n",
            "id",
            "line 2: '\"a\"' has a stray quote",
        ),
        (
            "id,x\n\"a\\\"x\",1\n",
            "id",
            "line 2: the id has a quote written as",
        ),
        ("id,ID\n1,2\n", "id", "several columns are named 'id'"),
        (
            "sku;name\n1;a\n",
            "id",
            "no column is named 'id'; the first row has 'sku', 'name'",
        ),
        (
            "1;a,b\n2;c,d\n",
            "1",
            "the columns could be separated by ',' or by ';'",
        ),
        ("Products\n1;a\n", "1", "line 2: '1;a' has a separator"),
    ] {
        let error = ids(input, &column(name)).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn a_stray_quote_that_would_hide_rows_is_refused() {
    for input in [
        "id,name\n1,\"nail\n2,bolt\n",
        "name,id\nnail,\"1",
        "name,id\n\"nail,1\n\"bolt\",2\n",
        "id,name,price\n1,\"nail,5\n2,\"bolt\",6\n",
        "id\tname\n1\t\"nail\n2\tbolt 5\"\n",
        "\nid,\"name\n1,\"nail\"\n2,bolt\n",
    ] {
        let error = ids(input, &column("id")).unwrap_err();
        assert!(error.starts_with("line 2: a quote is left open"), "{error}");
    }
}

#[test]
fn ids_and_lines_are_whole_across_buffers_whatever_ends_them() {
    let numbers: Vec<String> = (0..30_000).map(|n| n.to_string()).collect();
    for end in ["\n", "\r\n", "\r", "\n\n"] {
        let input = numbers.join(end);
        assert_eq!(count_lines(input.as_bytes()).unwrap(), 30_000);
        assert_eq!(ids(input, &Format::default()).unwrap(), numbers.join(" "));
    }
}

#[test]
fn verbatim_keeps_everything_but_the_line_end() {
    let format = Format {
        verbatim: true,
        ..Format::default()
    };
    let found = ids(b" a, \"b\"\r\n1.0\n\xff\n", &format).unwrap();
    assert_eq!(found, r#" a, "b" 1.0 \xff"#);
}

#[test]
fn a_quote_inside_quotes_is_written_twice() {
    let input = "\"pipe-3\"\"x4\"\n'o''brien'\na\"\"b\n";
    assert_eq!(
        ids(input, &Format::default()).unwrap(),
        r#"pipe-3"x4 o'brien a""b"#
    );
}

#[test]
fn escapes_are_read_on_request_in_lines_and_in_cells() {
    let escaped = |format| Format {
        escaped: true,
        ..format
    };
    let lines = [r"CORP\\tom", r"\N", r"a\tb", r#"3\"x4"#];
    let expected = r#"CORP\\tom a\tb 3"x4"#;
    assert_eq!(
        ids(lines.join("\n"), &escaped(Format::default())).unwrap(),
        expected
    );
    let rows = lines.map(|id| format!("\"open\t{id}\n")).concat();
    assert_eq!(ids(rows, &escaped(column("2"))).unwrap(), expected);
    for (line, cause) in [
        (r"CORP\alice", "starts no escape"),
        ("a\\\nb", "past a line break"),
    ] {
        let error = ids(line, &escaped(Format::default())).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_endless_row_is_refused_before_it_fills_memory() {
    let error = read(io::repeat(b'7'), &Format::default(), |_| Ok(())).unwrap_err();
    assert!(format!("{error:#}").contains("over 16 MiB"));
}
