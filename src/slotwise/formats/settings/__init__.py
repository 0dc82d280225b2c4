"""The cluster file, slotwise.toml. Each table is a msgspec Struct, beside the code that makes a model of it.

`document` reads the file and decodes any table. The other modules each hold the tables of one subject.
"""
