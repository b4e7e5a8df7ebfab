//! Each Parquet encoding gives back the values that Arrow's writer was given, for all rows and for a join's few.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringViewArray,
};
use arrow::compute::filter_record_batch;
use itertools::iproduct;
use libtest_mimic::Trial;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding::{
    self, BYTE_STREAM_SPLIT, DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY, DELTA_LENGTH_BYTE_ARRAY, PLAIN,
};
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::sandbox::Sandbox;
use crate::{Checked, same};

const ROWS: i64 = 30_000;
/// Those of integers and of text, and the size at which a dictionary gives way to them.
const ENCODINGS: [(Encoding, Encoding, usize); 5] = [
    (PLAIN, PLAIN, 0),
    (DELTA_BINARY_PACKED, DELTA_LENGTH_BYTE_ARRAY, 0),
    (BYTE_STREAM_SPLIT, DELTA_BYTE_ARRAY, 0),
    (PLAIN, PLAIN, 1 << 20),
    (DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY, 20_000),
];

pub fn trials() -> Vec<Trial> {
    let cases = iproduct!(ENCODINGS, [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]);
    let trial = |((numbers, texts, dictionary), version): (_, WriterVersion)| {
        let mut properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_dictionary_enabled(dictionary > 0)
            .set_dictionary_page_size_limit(dictionary)
            .set_write_batch_size(333)
            .set_data_page_row_count_limit(1_500)
            .set_max_row_group_row_count(Some(20_001))
            .set_column_encoding("text".into(), texts);
        for column in ["id", "big", "small", "day", "price", "total"] {
            properties = properties.set_column_encoding(column.into(), numbers);
        }
        let name = format!("encodings::{numbers}_{texts}_{dictionary}_v{}", version.as_num());
        Trial::test(name.to_lowercase(), move || round_trip(properties.build()))
    };
    cases.map(trial).collect()
}

/// Stretches of rows have values of each width in bits, runs of one value, and no NULLs, a few, or nothing else.
fn rows() -> Checked<RecordBatch> {
    let mut draw = StdRng::seed_from_u64(1);
    let mut column = || {
        let mut last = 0;
        let value = |row: i64| {
            if row % 7_000 < 6_000 || draw.random_bool(0.08) {
                last = draw.random::<i64>() >> (row / 300 % 64);
            }
            (!draw.random_bool([0.0, 0.04, 0.0, 0.5, 1.0, 0.97][row as usize / 3_500 % 6])).then_some(last)
        };
        (0..ROWS).map(value).collect::<Vec<_>>().into_iter()
    };
    let text = |value: i64| "é€".repeat(value.rem_euclid(4) as usize) + &value.to_string()[1..];
    let mut decimals = |precision: u8| {
        let values = column().map(|value| Some(i128::from(value?) % 10_i128.pow(precision.into())));
        values.collect::<Decimal128Array>().with_precision_and_scale(precision, 2)
    };
    let (price, total) = (decimals(9)?, decimals(18)?);
    Ok(RecordBatch::try_from_iter::<_, &str>([
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS)) as ArrayRef),
        ("big", Arc::new(column().collect::<Int64Array>())),
        ("small", Arc::new(column().map(|value| Some(value? as i32)).collect::<Int32Array>())),
        ("day", Arc::new(column().map(|value| Some(i32::from(value? as i16))).collect::<Date32Array>())),
        ("price", Arc::new(price)),
        ("total", Arc::new(total)),
        ("ratio", Arc::new(column().map(|value| Some(value? as f64 / 7.0)).collect::<Float64Array>())),
        ("flag", Arc::new(column().map(|value| Some(value? % 2 == 0)).collect::<BooleanArray>())),
        ("text", Arc::new(column().map(|value| value.map(text)).collect::<StringViewArray>())),
    ])?)
}

fn round_trip(properties: WriterProperties) -> Checked {
    let (sandbox, rows) = (Sandbox::with_base_project()?, rows()?);
    let path = sandbox.path("rows.parquet");
    let mut writer = ArrowWriter::try_new(File::create(&path)?, rows.schema(), Some(properties))?;
    writer.write(&rows)?;
    writer.close()?;
    let session = sandbox.open(&Default::default())?;
    for step in [1, 3, 4_999] {
        let ids = format!("select range * {step} from range({})", (ROWS - 1) / step + 1);
        let found = session.query(&format!("select * from '{}' where id in ({ids}) order by id", path.display()))?;
        let wanted = filter_record_batch(&rows, &(0..ROWS).map(|id| id % step == 0).collect())?;
        for (field, wanted) in rows.schema().fields().iter().zip(wanted.columns()) {
            let is_same = found.column_by_name(field.name()) == Some(wanted);
            same((field.name(), step, is_same), (field.name(), step, true))?;
        }
    }
    Ok(())
}
