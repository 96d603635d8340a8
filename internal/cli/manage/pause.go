package manage

import (
	"net/http"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

var (
	pauseCommand  = stateCommand("pause", "Stop delivering from a queue, until it is resumed", api.RouteQueuePause)
	resumeCommand = stateCommand("resume", "Deliver from a paused queue again", api.RouteQueueResume)
)

func stateCommand(name, summary string, route api.Route) command.Command {
	return command.Command{Name: name, Arguments: "NAME", Summary: summary, Options: local.Options(local.VHostOption),
		Run: local.WithBroker(func(s local.Session) error {
			if err := s.Send(http.MethodPut, queuePath(s, route), nil, nil); err != nil {
				return err
			}
			q, err := anyQueue.fetch(s)
			if err != nil {
				return err
			}
			return s.Done(q, "The %s %q is %s.", noun(q), q.Name, q.State)
		})}
}
