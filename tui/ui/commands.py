"""Everything that the user can do. Each command is a slash command, and may have keys."""

from dataclasses import dataclass

from textual.message import Message


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    keys: str = ""
    argument: str = ""
    # Where the keys work: "everywhere", "app" (the main screen), "input", "library" or "drafts".
    scope: str = "app"

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".strip()


@dataclass
class RunCommand(Message):
    """Asks the app to carry out a command."""

    command: str
    argument: str = ""


COMMAND_GROUPS = {
    "Chat": (
        Command("send", "Send the message", "enter", scope="input"),
        Command("newline", "Start a new line", "ctrl+j,alt+enter,shift+enter", scope="input"),
        Command("clear", "Clear the box; Ctrl+Z undoes it", "ctrl+u", scope="input"),
        Command("editor", "Write the message in $EDITOR", "ctrl+x", scope="input"),
        Command("stop", "Stop the reply, load or download", "escape"),
        Command("regenerate", "Answer the last message again", "ctrl+r"),
        Command("compare", "Answer with another model, side by side", "alt+r", "[MODEL]"),
        Command("continue", "Carry on with the last reply"),
        Command("edit", "Edit and resend a message", "ctrl+up", "[N]"),
        Command("amend", "Edit a reply, as a new version"),
        Command("remove", "Delete a turn or a branch, after asking"),
        Command("think", "Switch reasoning: on, off or auto", argument="[MODE]"),
        Command("older", "Show the previous version", "alt+left"),
        Command("newer", "Show the next version", "alt+right"),
        Command("versions", "Choose among every message's versions"),
        Command("new", "Start a new chat", "ctrl+n"),
        Command("system", "Set the system prompt", argument="[TEXT]"),
        Command("prompts", "Save and choose system prompts", argument="[NAME]"),
        Command("read", "Attach files or globs, as @ does", argument="FILES"),
        Command("copy", "Copy the reply, or its Nth code block", "ctrl+y", "[N]"),
        Command("code", "Choose a code block to copy"),
        Command("write", "Save the reply, or its Nth code block", argument="[N] FILE"),
        Command("chats", "Search, open, rename and delete chats", "ctrl+l", "[WORDS]"),
        Command("title", "Rename this chat", argument="[TITLE]"),
        Command("export", "Export this chat to a .md or .json file", argument="[FILE]"),
        Command("import", "Add the chats of a .json export", argument="[FILE]"),
    ),
    "Tools": (
        Command("tools", "Add MCP servers, and switch their tools", argument="[on|off]"),
        Command("allow", "Run the waiting call; or press 1", "alt+y"),
        Command("always", "Allow its tool for this chat; or 2", "alt+a"),
        Command("deny", "Don't run the waiting call; or 3", "alt+n"),
    ),
    "View": (
        Command("select", "Step through messages and code blocks", "alt+up"),
        Command("fold", "Fold or unfold the last reply"),
        Command("find", "Find words in this chat", "ctrl+underscore,ctrl+slash", "[WORDS]"),
        Command("guesses", "Mark the guesses; again for rejected ones", "f7"),
        Command("stats", "Acceptance by position and by drafter"),
        Command("reasoning", "Fold or unfold reasoning and files", "ctrl+f"),
        Command("up", "Scroll up", "pageup", scope="input"),
        Command("down", "Scroll down", "pagedown", scope="input"),
        Command("top", "Go to the start of the chat", "ctrl+home", scope="input"),
        Command("bottom", "Go to the end and follow the reply", "ctrl+end", scope="input"),
        Command("library", "Go to the library", "f2"),
        Command("drafts", "Go to the drafts", "f3"),
        Command("chat", "Go to the chat", "f4"),
        Command("gauges", "Show or hide the gauges", "f5"),
        Command("hide", "Hide a pane, or both model panes", "f12", "[PANE]"),
        Command("theme", "Choose a theme", argument="[NAME]"),
    ),
    "Drafts": (
        Command("next", "Next draft", "f9,ctrl+t"),
        Command("previous", "Previous draft", "f8"),
        Command("draft", "Use a draft: name, digit, head, lookup or off", argument="[NAME]"),
        Command("race", "Race the drafts, to find the fastest", "f6", "[WORKLOAD]"),
        Command("suggest", "Download a small draft, and race it", "g", scope="drafts"),
    ),
    "Library": (
        Command("model", "Load a model", argument="[NAME]"),
        Command("pull", "Search Hugging Face, or download a link", "h", "[WORDS]", "library"),
        Command("starters", "Choose a starter model", "p", scope="library"),
        Command("folder", "Add a folder of models, or forget one", "a", "[FOLDER]", "library"),
        Command("filter", "Filter the library", "slash", "[WORDS]", "library"),
        Command("sort", "Sort by name, size, family or date", "s", scope="library"),
        Command("rescan", "Look for models again", "r", scope="library"),
        Command("info", "Details of the highlighted model", "i", scope="library"),
        Command("delete", "In the library: delete a downloaded model", "delete,d", scope="library"),
        Command("unload", "Unload the models from memory"),
    ),
    "Profiles": (
        Command("save", "Save target, draft and settings by name", "ctrl+s", "[NAME]"),
        Command("profile", "Switch, rename or delete profiles", "ctrl+o", "[NAME]"),
        Command("set", "Change settings", "ctrl+g", "[KEY VALUE]"),
    ),
    "App": (
        Command("serve", "Start or stop the HTTP API server", argument="[PORT]"),
        Command("help", "Keys, commands and terms", "f1", "[terms]"),
        Command("palette", "Search the commands", "ctrl+p"),
        Command("detach", "Leave the app running, and go back to the shell"),
        Command("quit", "Quit", "ctrl+q", scope="everywhere"),
    ),
}
COMMANDS = {command.name: command for group in COMMAND_GROUPS.values() for command in group}
# Not offered as slash commands: they act on the input box, which typing a command would replace.
KEYS_ONLY = ("send", "newline", "clear")
# Other chat programs' names for these commands, and those of earlier releases.
ALIASES = {"exit": "quit", "bye": "quit", "clear": "new", "speculation": "guesses"}
