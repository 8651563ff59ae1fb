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
fn what_could_be_misread_is_refused_with_its_line() {
    let (lines, named) = (Format::default(), column("id"));
    for (input, format, start) in [
        (
            &b"1\r\n\r\n2,nail\r\n"[..],
            &lines,
            "line 3: '2,nail' has a separator",
        ),
        (b"1\n(1 row)", &lines, "line 2: '(1 row)' has a space"),
        (b"1001.0\n", &lines, "line 1: '1001.0' looks like a number"),
        (
            b"1.2E+11\n",
            &lines,
            "line 1: '1.2E+11' looks like a number",
        ),
        (
            b"1.234.567\n",
            &lines,
            "line 1: '1.234.567' looks like a number",
        ),
        (
            b"=\"007\"\n",
            &lines,
            "line 1: '=\"007\"' has a stray quote",
        ),
        (
            b"id\n\"1,001\"\n",
            &named,
            "line 2: '1,001' looks like a number",
        ),
        (
            "1\n１２\n".as_bytes(),
            &lines,
            "line 2: '１２' has a full-width",
        ),
        (
            b"a\n#REF!\n",
            &lines,
            "line 2: '#REF!' is a spreadsheet's error",
        ),
        (
            b"1\nNaN\n3\nNaN\n5\n6\n",
            &lines,
            "line 2: 'NaN' stands among ids that are numbers",
        ),
        (b"1\n2\n-\n4\n5\n", &lines, "line 3: '-' stands among"),
        (b"caf\xe9\n", &lines, r"line 1: 'caf\xe9' is not UTF-8"),
        (b"PK\x03\x04\0\0", &lines, "the input is not text"),
        (
            b"name,id\nbolt, big,2\n",
            &named,
            "line 2: the row has 3 columns",
        ),
        (
            b"name,id\nnail,1\nbolt\n",
            &named,
            "line 3: the row has no column 2",
        ),
        (
            b"id,name\n1,\"nail\n2,bolt\n",
            &named,
            "line 2: a quoted cell holds",
        ),
        (b"name,id\nnail,\"1", &named, "line 2: the id runs past"),
        (b"id,ID\n1,2\n", &named, "several columns are named 'id'"),
        (
            b"sku;name\n1;a\n",
            &named,
            "no column is named 'id'; the first row has 'sku', 'name'",
        ),
        (
            b"1;a,b\n2;c,d\n",
            &column("1"),
            "the columns could be separated by ',' or by ';'",
        ),
    ] {
        let error = ids(input, format).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn words_among_numbers_pass_as_a_header_as_nulls_or_when_they_are_many() {
    for input in ["sku 1 2 3 4", "1 2 NULL 3 4 -5", "1 2 3 4 a b c d"] {
        let found = ids(input.replace(' ', "\n"), &Format::default());
        assert_eq!(found.unwrap(), input);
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
fn an_endless_row_is_refused_before_it_fills_memory() {
    let error = read(io::repeat(b'7'), &Format::default(), |_| Ok(())).unwrap_err();
    assert!(format!("{error:#}").contains("over 16 MiB"));
}
