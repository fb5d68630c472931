# nooelint: oelint.var.mandatoryvar.HOMEPAGE oelint.var.suggestedvar.BUGTRACKER oelint.var.bbclassextend
# The project has no site, and a native build of it has no use.
SUMMARY = "cloud-init's job for small Linux images"
DESCRIPTION = "Sets up a machine at boot from cloud-init's user-data, changing only what differs."
SECTION = "admin"
LICENSE = "Apache-2.0"
LIC_FILES_CHKSUM = "file://LICENSE;md5=3b83ef96387f14655fc854ddc3c6bd57"

CVE_PRODUCT = "tiny-ci"
PV = "2.0.0"

# The source is the checkout that holds this layer.
# nooelint: oelint.vars.fileextrapaths oelint.vars.outofcontext
FILESEXTRAPATHS:prepend := "${THISDIR}/../../../../..:"
SRC_URI = "\
    file://LICENSE;subdir=${BP} \
    file://conf/cloud.cfg;subdir=${BP} \
    file://tiny_ci;subdir=${BP} \
    file://units;subdir=${BP} \
"

inherit features_check python3native systemd

REQUIRED_DISTRO_FEATURES = "systemd usrmerge"

SYSTEMD_SERVICE:${PN} = "\
    cloud-config.service \
    cloud-final.service \
    cloud-init-local.service \
    cloud-init-network.service \
    cloud-init.target \
"

do_configure[noexec] = "1"
do_compile[noexec] = "1"

# python3-native has the target's version, so its byte-code runs there.
do_install() {
    cd ${S}
    ${PYTHON} -B -m tiny_ci install --root ${D} --python ${PYTHON} --no-enable --no-docs
}

FILES:${PN} += "${nonarch_libdir}/systemd ${nonarch_libdir}/tiny-ci ${nonarch_libdir}/udev"

RDEPENDS:${PN} += "\
    python3-compression \
    python3-core \
    python3-crypt \
    python3-datetime \
    python3-difflib \
    python3-email \
    python3-fcntl \
    python3-io \
    python3-json \
    python3-math \
    python3-netclient \
    python3-pickle \
    python3-pyyaml \
    python3-shell \
    python3-urllib3 \
    python3-xml \
    shadow \
"
RRECOMMENDS:${PN} += "python3-ctypes python3-syslog"
RCONFLICTS:${PN} = "cloud-init"
