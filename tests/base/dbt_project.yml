name: p
version: "1.0"
