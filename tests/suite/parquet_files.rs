//! Parquet files as other programs write them, which Arrow's writer, and so a script's `land`, cannot.

use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use libtest_mimic::Trial;
use parquet::data_type::{ByteArray, ByteArrayType, FixedLenByteArrayType, Int32Type, Int96, Int96Type};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData, ParquetMetaDataReader,
    ParquetMetaDataWriter,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::sandbox::Sandbox;
use crate::{Checked, same};

const JULIAN_DAY_OF_9999_12_31: u32 = 5_373_484;

pub fn trials() -> Vec<Trial> {
    type Case = fn() -> Checked;
    let cases: [(&str, Case); 9] = [
        ("an_enum_is_text", enums),
        ("a_nested_int96_timestamp_keeps_year_9999", nested_int96),
        ("int96_keeps_its_nanoseconds", int96_nanos),
        ("an_unselected_interval_column_does_not_stop_a_file", intervals),
        ("a_uuid_equals_its_upper_case_text", uuids),
        ("a_variant_column_is_refused_only_when_it_is_read", variants),
        ("row_groups_are_read_when_the_footers_total_is_zero", zero_total),
        ("early_parquet_mr_leaves_a_header_out_of_each_chunks_size", short_chunks),
        ("dremio_has_a_private_field_and_a_dictionary_at_zero", dremio),
    ];
    cases.map(|(name, case)| Trial::test(format!("parquet_files::{name}"), case)).into()
}

/// One value for each row. None is NULL, and a list has one item.
enum Leaf {
    Ids(&'static [i32]),
    Bytes(&'static [&'static str]),
    Fixed(&'static [u8]),
    /// A Julian day, and nanoseconds into it.
    Int96(u32, u32),
}

fn file(columns: &str, leaves: &[Leaf]) -> Checked<Vec<u8>> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {columns} }}"))?);
    let properties =
        WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true);
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
    let depths = writer.schema_descr().columns().iter().map(|column| column.max_def_level()).collect_vec();
    let mut group = writer.next_row_group()?;
    for (leaf, depth) in leaves.iter().zip(depths) {
        let rows = match leaf {
            Leaf::Ids(ids) => ids.len(),
            Leaf::Bytes(texts) => texts.len(),
            Leaf::Fixed(_) | Leaf::Int96(..) => 1,
        };
        let (defined, repeated) = (vec![depth; rows], vec![0; rows]);
        let (defined, repeated) = (Some(&defined[..]), Some(&repeated[..]));
        let mut column = group.next_column()?.ok_or("the schema has too few leaves")?;
        match leaf {
            Leaf::Ids(ids) => column.typed::<Int32Type>().write_batch(ids, defined, repeated),
            Leaf::Bytes(texts) => {
                let values = texts.iter().map(|&text| ByteArray::from(text)).collect_vec();
                column.typed::<ByteArrayType>().write_batch(&values, defined, repeated)
            }
            Leaf::Fixed(bytes) => {
                column.typed::<FixedLenByteArrayType>().write_batch(&[bytes.to_vec().into()], defined, repeated)
            }
            Leaf::Int96(day, nanos) => {
                column.typed::<Int96Type>().write_batch(&[Int96::from(vec![*nanos, 0, *day])], defined, repeated)
            }
        }?;
        column.close()?;
    }
    group.close()?;
    Ok(writer.into_inner()?)
}

/// Three rows under a footer that names this writer and this total, and whose column chunks are changed.
fn with_footer(
    writer: &str,
    rows: i64,
    change: fn(&ColumnChunkMetaData, ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) -> Checked<Vec<u8>> {
    let leaves = [Leaf::Ids(&[1, 2, 3]), Leaf::Bytes(&["a", "b", "a"])];
    let mut bytes = file("required int32 id; required binary tag (STRING);", &leaves)?;
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(bytes.clone()))?;
    let mut groups = metadata.row_groups().to_vec();
    let (start, length) = groups[0].column(1).byte_range();
    for chunk in groups[0].columns_mut() {
        *chunk = change(chunk, chunk.clone().into_builder()).build()?;
    }
    let schema = metadata.file_metadata().schema_descr_ptr();
    let footer = ParquetMetaData::new(FileMetaData::new(1, rows, Some(writer.into()), None, schema, None), groups);
    bytes.truncate((start + length) as usize);
    ParquetMetaDataWriter::new(&mut bytes, &footer).finish()?;
    Ok(bytes)
}

/// The rows as CSV with no header, or the error's first line. The file is `a.parquet`.
fn answer(file: &[u8], sql: &str) -> Checked<String> {
    let sandbox = Sandbox::empty()?;
    fs::write(sandbox.path("a.parquet"), file)?;
    let done =
        sandbox.incx().args(["query", "--lake", "lake", "--dialect", "duckdb", "--format", "csv", sql]).output()?;
    Ok(match done.status.success() {
        true => String::from_utf8(done.stdout)?.lines().skip(1).join("; "),
        false => String::from_utf8(done.stderr)?.lines().take(1).collect(),
    })
}

fn enums() -> Checked {
    let leaves = [Leaf::Ids(&[1, 2]), Leaf::Bytes(&["red", "green"]), Leaf::Bytes(&["s", "m"])];
    let file = file(
        "required int32 id; required binary color (ENUM); required group o { optional binary size (ENUM); }",
        &leaves,
    )?;
    same(&*answer(&file, "select id, color, o.size from 'a.parquet'")?, "1,red,s; 2,green,m")?;
    same(&*answer(&file, "select upper(color) from 'a.parquet' where color = 'green'")?, "GREEN")
}

fn int96_nanos() -> Checked {
    let columns = "optional int96 t; optional group s { optional int96 near; optional int96 far; }";
    let file = file(
        columns,
        &[Leaf::Int96(2_440_587, 1), Leaf::Int96(2_440_588, 999), Leaf::Int96(JULIAN_DAY_OF_9999_12_31, 0)],
    )?;
    let expected = "1969-12-31 00:00:00.000000001,1970-01-01 00:00:00.000000999,9999-12-31 00:00:00";
    same(&*answer(&file, "select t, s.near, s.far from 'a.parquet'")?, expected)
}

fn nested_int96() -> Checked {
    let columns = "optional group s { optional int96 t; }
        optional group l (LIST) { repeated group list { optional int96 element; } }";
    let file = file(columns, &[Leaf::Int96(JULIAN_DAY_OF_9999_12_31, 0), Leaf::Int96(JULIAN_DAY_OF_9999_12_31, 0)])?;
    same(&*answer(&file, "select year(s.t), year(l[1]), s.t::date from 'a.parquet'")?, "9999,9999,9999-12-31")
}

fn intervals() -> Checked {
    let leaves = [Leaf::Ids(&[1]), Leaf::Fixed(&[1, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0])];
    let file = file("required int32 id; optional fixed_len_byte_array(12) took (INTERVAL);", &leaves)?;
    same(&*answer(&file, "select id from 'a.parquet'")?, "1")?;
    same(&*answer(&file, "select took::varchar from 'a.parquet'")?, "1 month 2 days")
}

fn uuids() -> Checked {
    let file = file("required fixed_len_byte_array(16) id (UUID);", &[Leaf::Fixed(&[0xab; 16])])?;
    let query = "select id from 'a.parquet' where id = 'ABABABAB-ABAB-ABAB-ABAB-ABABABABABAB'";
    same(&*answer(&file, query)?, "abababab-abab-abab-abab-abababababab")
}

fn variants() -> Checked {
    let columns = "required int32 id; optional group v (VARIANT) { required binary metadata; required binary value; }";
    let file = file(columns, &[Leaf::Ids(&[1]), Leaf::Bytes(&["\x01\0\0"]), Leaf::Bytes(&["\x0c\x07"])])?;
    same(&*answer(&file, "select id from 'a.parquet'")?, "1")?;
    same(answer(&file, "select v from 'a.parquet'")?.ends_with("holds variant values, which incx does not read"), true)
}

fn zero_total() -> Checked {
    let file = with_footer("a stream", 0, |_, chunk| chunk)?;
    same(&*answer(&file, "select id from 'a.parquet'")?, "1; 2; 3")?;
    same(&*answer(&file, "select count(*) from 'a.parquet'")?, "3")
}

fn short_chunks() -> Checked {
    let file = with_footer("parquet-mr", 3, |own, chunk| chunk.set_total_compressed_size(own.compressed_size() - 9))?;
    same(&*answer(&file, "select * from 'a.parquet'")?, "1,a; 2,b; 3,a")
}

fn dremio() -> Checked {
    let mut file = with_footer("Dremio", 3, |own, chunk| {
        let chunk = chunk.set_data_page_offset(own.byte_range().0 as i64).set_dictionary_page_offset(Some(0));
        chunk.set_bloom_filter_offset(Some(63)).set_bloom_filter_length(Some(6))
    })?;
    // In Thrift, those two numbers end in these bytes. With a list's type in the middle, the last is an empty list.
    let fields = file.windows(3).positions(|bytes| bytes == [0x7e, 0x15, 0x0c]).collect_vec();
    same(fields.len(), 2)?;
    fields.iter().for_each(|at| file[at + 1] = 0x19);
    same(&*answer(&file, "select * from 'a.parquet'")?, "1,a; 2,b; 3,a")
}
