# The byte-code is made by this Python, which should have the target's version.
%{!?__python3: %global __python3 /usr/bin/python3}
%global units cloud-config.service cloud-final.service cloud-init-local.service cloud-init-network.service cloud-init.target

Name:           tiny-ci
Version:        2.0.0
Release:        1%{?dist}
Summary:        cloud-init's job for small Linux images
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz
BuildArch:      noarch

BuildRequires:  python3 >= 3.9
BuildRequires:  python3dist(pyyaml)
Requires:       python3 >= 3.9
Requires:       python3dist(pyyaml)
Requires:       python3dist(urllib3)
Requires:       systemd
Requires:       /usr/sbin/useradd
Recommends:     sudo
Suggests:       python3dist(jinja2)
Provides:       cloud-init
Conflicts:      cloud-init

%description
Sets up a machine at boot from cloud-init's user-data, changing only what
differs.

%prep
%setup -q

%build

%install
mkdir -p %{buildroot}
%{__python3} -B -m tiny_ci install --root %{buildroot} --python %{__python3}

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%posttrans
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

# As cloud-init is removed, it disables the units whose names we share.
%triggerpostun -- cloud-init
[ "$2" != 0 ] || [ "$1" = 0 ] || systemctl --no-reload preset %{units} || :

%files
%license LICENSE
%doc README.md docs
%dir /etc/cloud
%dir /etc/cloud/cloud.cfg.d
%dir /etc/cloud/templates
%config(noreplace) /etc/cloud/cloud.cfg
%config(noreplace) /etc/cloud/templates/*
# With missingok, an upgrade leaves a disabled unit disabled.
%dir /etc/systemd/system/cloud-init.target.wants
%config(missingok) /etc/systemd/system/*.wants/*
/usr/bin/*
/usr/lib/tiny-ci
/usr/lib/systemd/system/*
/usr/lib/systemd/system-generators/*
/usr/lib/systemd/system-preset/*
/usr/lib/udev/rules.d/*
/usr/share/bash-completion/completions/*
/usr/share/man/man1/*
