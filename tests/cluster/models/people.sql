select range + 100 as person, md5(range::text) as code, nullif(range % 50, 7) as region from range(4000)
