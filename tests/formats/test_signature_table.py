import configparser

from gedump.formats.logs.signatures import sections_of
from gedump.tables import table_text


def test_the_table_is_read_as_configparser_reads_it():
    text = table_text("formats/logs/signatures.ini")
    table = configparser.ConfigParser(interpolation=None, delimiters=["="], comment_prefixes=["#"])
    table.read_string(text)
    assert list(sections_of(text)) == [{"name": name, **table[name]} for name in table.sections()]
