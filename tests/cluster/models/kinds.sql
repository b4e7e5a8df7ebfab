select range + 5 as kind, 'kind ' || range as label, range % 3 as family from range(45)
