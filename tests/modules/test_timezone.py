def test_zone_is_set_once_and_then_left_alone(image):
    image.add("/usr/share/zoneinfo/Asia/Tokyo", b"TZif")

    assert image.apply("timezone: Asia/Tokyo").problems == []

    assert image.read("/etc/timezone") == "Asia/Tokyo\n"
    assert image.link("/etc/localtime") == "/usr/share/zoneinfo/Asia/Tokyo"
    assert image.apply("timezone: Asia/Tokyo").changes == []


def test_a_copied_zone_file_stays_a_copy(image):
    image.add("/usr/share/zoneinfo/Asia/Tokyo", "TZif tokyo")
    image.add("/etc/localtime", "TZif utc")

    image.boot("timezone: Asia/Tokyo")

    assert not image.path("/etc/localtime").is_symlink()
    assert image.read("/etc/localtime") == "TZif tokyo"


def test_unknown_zone_is_an_error_that_says_what_to_do(image):
    assert image.boot("timezone: Asia/Tokio").errors == [
        "timezone: 'Asia/Tokio' is not a time zone in this image; "
        "check the spelling, or install tzdata"
    ]


def test_an_old_name_works_or_names_its_package(image):
    image.add("/usr/share/zoneinfo/Europe/Kyiv", b"TZif")
    assert "install tzdata-legacy" in image.apply("timezone: Europe/Kiev").errors[0]

    image.add("/usr/share/zoneinfo/tzdata.zi", "# version\nL Europe/Kyiv Europe/Kiev\n")
    assert image.apply("timezone: Europe/Kiev").problems == []
    assert image.link("/etc/localtime") == "/usr/share/zoneinfo/Europe/Kyiv"
