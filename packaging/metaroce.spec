Name:           metaroce
Version:        0.2.0
Release:        1%{?dist}
Summary:        RDMA over lossy Ethernet, with no RDMA NIC or kernel module
License:        BSD-2-Clause OR GPL-2.0-only
# Made by packaging/source-archive.
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  cmake >= 3.22, gcc-c++, lowdown, ninja-build, python3
BuildRequires:  cmake(CLI11), cmake(fmt), cmake(nlohmann_json), cmake(tomlplusplus)
BuildRequires:  pkgconfig(gnutls)
BuildRequires:  pkgconfig(libdpdk) >= 21.11
BuildRequires:  pkgconfig(libibverbs), pkgconfig(librdmacm), pkgconfig(libisal), pkgconfig(libnl-route-3.0)
Requires:       libibverbs%{?_isa} >= 39

%global about %{expand:
MetaRoCE is an RDMA transport that sprays packets over many paths, places them
on arrival and repairs loss selectively.}

%description %{about}
This package holds the libibverbs provider and the metaroce command, with which
unmodified verbs programs run on any network interface, as an ordinary user.

%package devel
Summary:        Development files for MetaRoCE
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description devel %{about}
This package holds the headers, manual pages and examples.

%package dpdk
Summary:        DPDK link for MetaRoCE
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description dpdk %{about}
This package holds the module that moves the packets with DPDK.

%package tools
Summary:        Lab, benchmarks and compliance suite for MetaRoCE
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires:       ethtool, iproute, iproute-tc, libpcap, nftables, python3, util-linux
Recommends:     iperf3, perftest

%description tools %{about}
This package holds the lab of network namespaces, the benchmarks, the fabric
simulator, the compliance suite and the Wireshark dissector.

%prep
%autosetup

# Plain cmake, since not every rpmbuild has the macros for it.
%build
%set_build_flags
cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX=%{_prefix} \
  -DCMAKE_INSTALL_LIBDIR=%{_lib} -DMETAROCE_TESTS=OFF -DMETAROCE_COLLECTIVES=OFF
cmake --build build %{?_smp_mflags}

# A package has the files of one component, and the folders that bear our name.
%install
for component in runtime development dpdk tools; do
  DESTDIR=%{buildroot} cmake --install build --component $component
  awk '/config.toml$/ { next }
       { print $0 (/share.man/ ? "*" : "")
         while (sub("/[^/]*$", "") && /metaroce/) print "%%dir " $0 }' \
    build/install_manifest_$component.txt | sort -u >$component.files
done
mkdir -p %{buildroot}%{_sysconfdir}/metaroce
mv %{buildroot}%{_datadir}/metaroce/config.toml %{buildroot}%{_sysconfdir}/metaroce/

# The service is not enabled: a host with one user needs none. One that runs is restarted by an upgrade.
%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload && systemctl try-restart metaroce.service || :
fi

# If the whole host was given the devices, take them back, or every program would complain of a missing library.
%preun
if [ "$1" = 0 ]; then
  [ ! -d /run/systemd/system ] || systemctl disable --now metaroce.service || :
  if grep -qs libmetaroce-preload /etc/ld.so.preload; then
    sed -i -E '/libmetaroce-preload/ { s|[^[:space:]:]*/libmetaroce-preload\.so||g; /^[[:space:]:]*$/d }' /etc/ld.so.preload
  fi
  [ ! -L /etc/libibverbs.d/metaroce.driver ] || rm /etc/libibverbs.d/metaroce.driver
fi

%files -f runtime.files
%license LICENSE LICENSE.GPL-2.0
%dir %{_sysconfdir}/metaroce
%config(noreplace) %{_sysconfdir}/metaroce/config.toml

%files devel -f development.files

%files dpdk -f dpdk.files

%files tools -f tools.files

%changelog
* Wed Dec 30 2026 The metaroce authors <metaroce@example.org> - 0.2.0-1
- See CHANGELOG.md.
