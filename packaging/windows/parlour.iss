; installers.py defines App, Id, Authors and Version. Chats and models lie elsewhere, and are never touched.

[Setup]
AppId={#Id}
AppName=Parlour
AppVersion={#Version}
AppPublisher={#Authors}
PrivilegesRequired=lowest
DefaultDirName={autopf}\Parlour
DisableProgramGroupPage=yes
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
MinVersion=10.0.17763
ChangesAssociations=yes
UninstallDisplayIcon={app}\parlour-window.exe
SolidCompression=yes
WizardStyle=modern

[InstallDelete]
; An older version's libraries and metadata must not be found beside the new ones.
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#App}\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\Parlour"; Filename: "{app}\parlour-window.exe"

[Registry]
Root: HKA; Subkey: "Software\Classes\.gguf\OpenWithProgids"; ValueType: string; ValueName: "Parlour.gguf"; ValueData: ""; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\Parlour.gguf"; ValueType: string; ValueData: "GGUF model"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\Parlour.gguf\DefaultIcon"; ValueType: string; ValueData: "{app}\parlour-window.exe,0"
Root: HKA; Subkey: "Software\Classes\Parlour.gguf\shell\open\command"; ValueType: string; ValueData: """{app}\parlour-window.exe"" ""%1"""

[Run]
Filename: "{app}\parlour-window.exe"; Description: "Open Parlour"; Flags: postinstall nowait skipifsilent
